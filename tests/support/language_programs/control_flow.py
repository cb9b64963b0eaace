from typing import List, Optional


def classify(n: int) -> str:
    if n < 0:
        return "negative"
    if n == 0:
        word = "zero"
    elif n % 2 and n > 10 or n == 4:
        if n > 100:
            return "huge"
        word = "special"
    else:
        word = "plain"
    return word + "."


def case_early_returns():
    return [classify(n) for n in (-1, 0, 3, 4, 11, 12, 101)]


def search(rows: List[List[int]], wanted: int):
    for i, row in enumerate(rows):
        for j, item in enumerate(row):
            if item < 0:
                break
            if item == 0:
                continue
            if item == wanted:
                return i, j
        else:
            continue
        if i > 1:
            break
    else:
        return None
    return "stopped"


def case_exits_from_nested_loops():
    rows = [[1, 0, 2], [3, -1, 4], [5, -1, 6], [7]]
    return [search(rows, n) for n in range(9)], search(rows[:2], 9)


def last_of(n: int):
    for i in range(n):
        doubled = i * 2
    try:
        return i, doubled
    except UnboundLocalError as error:
        return str(error)


def case_variable_of_a_loop_that_never_ran():
    return last_of(3), last_of(0)


def case_variable_from_the_previous_trip():
    steps = []
    for i, x in enumerate([3, 5, 10]):
        if i > 0:
            steps.append(x - previous)  # noqa: F821
        previous = x
    return steps


def correlated(flag: bool) -> int:
    if flag:
        y = 5
    total = 1
    if flag:
        total += y
    return total


def case_variable_set_under_the_same_condition():
    return correlated(True), correlated(False)


def case_while_else_and_walrus():
    stack, seen = [4, 0, 2, 1], []
    while (top := stack.pop()) > 0 and stack:
        seen.append(top)
    else:
        seen.append(-top - 1)
    return seen, top, [y for x in range(6) if (y := x * x) % 2], y


def first_even(values: List[int]) -> int:
    source = iter(values)
    while True:
        found: Optional[int] = next(source, None)
        if found is None:
            return -1
        if found % 2 == 0:
            break
    return found + 1


def case_narrowing_survives_break():
    return first_even([1, 4]), first_even([1])


def case_types_widen_in_loops():
    total, best, chain = 0, None, ()
    for x in [1.5, 0.25, 3.0]:
        total += x
        if best is None or x < best:
            best = x
        chain += (x,)
    empty = 0
    for x in [0.5][:0]:
        empty += x
    return total, best, chain, empty


def pick(a, b, c):
    return a or b or c, a and b and c, (a or b) and c, not (a and not b), a if b else c


def case_boolean_operators_give_operands():
    return [pick(0, "", None), pick(2, "x", 0.0), pick([], [1], (0,)), pick(None, 3, "z")]


def case_optional_or_default():
    values: List[Optional[int]] = [None, 0, 4]
    return [(v or 7) + 1 for v in values], [v is not None and v + 1 for v in values]


def note(log: List[int], n: int) -> int:
    log.append(n)
    return n


def case_order_of_evaluation():
    log: List[int] = []
    table = {note(log, 1): note(log, 2)}
    table[note(log, 4)] = note(log, 3)
    table[note(log, 1)] += note(log, 5)
    chain = note(log, 6) < note(log, 7) <= note(log, 6) < note(log, 8)
    xs = [0, 0]
    i, xs[i] = 1, 9
    return log, table, chain, xs


def case_deleted_variable():
    x = 1
    for i in range(3):
        try:
            x += 1
            del x
        except UnboundLocalError:
            x = 10 * i
    x = "again"
    return x


def case_mixed_tuple_is_unrolled():
    out = []
    for item in (1, "two", 3.0, None, [4]):
        if item is None:
            continue
        if isinstance(item, list):
            break
        out.append(item * 2)
    return out


def case_range_forms():
    r = range(10, 0, -3)
    return (
        [list(r), len(r), r[1], r[::-1], 4 in r, 5 in r, r.start, r.index(4)],
        [i for i in r] + [i for i in reversed(range(1, 8, 2))] + [i for i in range(True, 3)],
        [pair for pair in zip(range(3), "abcd", reversed([1.5, 2.5, 3.5]))],
        [pair for pair in enumerate(iter("xy"), start=5)],
    )


def case_list_changes_while_it_is_looped_over():
    xs, seen = [1, 2, 3, 4, 5], []
    for x in xs:
        seen.append(x)
        xs.remove(x)
    for x in reversed(xs):
        xs.clear()
        seen.append(x)
    return seen


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n: int) -> bool:
    return n == 0 or is_odd(n - 1)


def is_odd(n: int) -> bool:
    return n != 0 and is_even(n - 1)


def orders(items):
    if len(items) <= 1:
        return [items]
    return [[x] + rest for i, x in enumerate(items) for rest in orders(items[:i] + items[i + 1 :])]


def depth(n: int) -> int:
    return 0 if n == 0 else 1 + depth(n - 1)


def case_recursion():
    return fibonacci(12), is_even(10), is_odd(10), orders([1, 2, 3]), depth(500)
