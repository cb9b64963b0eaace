import bisect
import copy
import functools
import heapq
import itertools
import operator
from collections import OrderedDict
from typing import Dict, List, Optional, Set, Tuple


def case_empty_displays_are_inferred():
    stack, counts, groups, seen = [], {}, {}, set()
    for word in ["b", "ab", "b", "c"]:
        if stack and stack[-1] == word[-1]:
            stack.pop()
        stack.append(word)
        counts[word] = counts.get(word, 0) + 1
        groups.setdefault(len(word), []).append(word)
        seen.add(word)
    return stack, counts, groups, sorted(seen), [], {}


def fill(out, n):
    for i in range(n):
        out.append([])
        out[-1].append(i / 2)


def case_a_callee_tells_what_a_list_holds():
    rows = []
    fill(rows, 3)
    return rows, sum(row[0] for row in rows)


def case_none_is_a_placeholder():
    slots = [None] * 3
    for i in range(3):
        slots[i] = i * i
    grid = [[0] * 2 for _ in range(2)]
    grid[0][1] = 0.5
    return slots[2] + 1, slots, grid


def case_mixed_containers():
    config = {"name": "net", "rate": 0.5, "layers": [2, 3]}
    return config["rate"] * 2, config["name"].upper(), len(config["layers"]), [1, "a", None, (2.0,)]


def case_starred_and_slice_targets():
    first, *middle, last = range(5)
    (a, b), *rest = [(1, 2), (3, 4)]
    *nothing, only = "x"
    head, *tail = (1, "two", 3.0)
    xs = list(range(8))
    xs[1:3] = [9]
    xs[::3] = (0, 0, 0)
    xs[len(xs) :] = (n for n in [7, 7])
    del xs[-2:], xs[0]
    xs[:2] += [5]
    [p, q] = {"k": 1, "l": 2}
    return first, middle, last, a, b, rest, nothing, only, head, tail, xs, p, q


def widen(sizes: Tuple[int, ...], by: int) -> Tuple[int, ...]:
    return (by,) + sizes[1:] + sizes * 2 if sizes else ()


def case_tuples_of_any_length():
    t = tuple(n * n for n in range(4))
    a, b, c, d = t
    return (
        widen(t, 7),
        widen((), 1),
        widen((5,), 2),
        t.index(4),
        t.count(0),
        9 in t,
        (*t, *"ab", 1),
        t < (0, 2),
        d,
    )


def case_displays_with_stars():
    xs, table = [1, 2], {"a": 1}
    return [*xs, 0.5, *range(2)], {*xs, 3}, {**table, "b": None, **{"a": 2}}, table | {"c": 3}


def case_dict_methods():
    d = dict(zip("abc", range(3)), z=9)
    d.update([("a", 5)], y=8)
    d |= {"x": 0}
    del d["b"]
    popped = d.pop("c"), d.pop("c", None), d.popitem(), d.get("q"), d.get("q", "none")
    return (
        d,
        popped,
        list(reversed(d)),
        sorted(d.keys() & {"a", "q"}),
        9 in d.values(),
        dict.fromkeys("ab", 0),
    )


def case_sets():
    s: Set[int] = {1, 2, 3}
    s |= {4}
    s -= {1}
    s &= {2, 4, 8}
    s ^= {2, 16}
    s.update([5], range(2))
    s.discard(99)
    frozen = frozenset(s)
    return (
        s,
        s.union([7]),
        s <= frozen,
        {frozen: 1},
        s.isdisjoint([3]),
        s.difference("a"),
        frozen & {5},
    )


def case_sorting():
    words = ["bb", "a", "ccc", "dd"]
    words.sort(key=lambda w: (-len(w), w), reverse=True)
    table = {"x": 2, "y": 1}
    return (
        words,
        sorted(table, key=table.get),
        sorted(table.items(), key=operator.itemgetter(1)),
        sorted("bAc", key=str.lower),
        min(words, key=len),
        max([], default=None),
        max(3, -4, key=abs),
        max(*[1, 5], 2),
        min((len(w), w) for w in words),
    )


def attempt(action):
    try:
        action()
    except (LookupError, ValueError, RuntimeError, StopIteration) as error:
        return repr(error)
    return "fine"


def unpack_three(items):
    a, b, c = items


def grow(table: Dict[int, int]) -> None:
    for key in table:
        table[key + 10] = 0


def case_errors_are_pythons():
    xs: List[int] = []
    return [
        attempt(lambda: xs[0]),
        attempt(lambda: xs.pop()),
        attempt(lambda: xs.index(1)),
        attempt(lambda: xs.remove(1)),
        attempt(lambda: max(xs)),
        attempt(lambda: min(x for x in xs)),
        attempt(lambda: {"a": 1}["b"]),
        attempt(lambda: "ab"[5]),
        attempt(lambda: unpack_three([1, 2])),
        attempt(lambda: unpack_three(itertools.count())),
        attempt(lambda: next(iter(xs))),
        attempt(lambda: grow({1: 1})),
        attempt(lambda: list(zip([1], [1, 2], strict=True))),
    ]


def case_aliasing():
    a = [1]
    b, t = a, (a, 0)
    b += (2, 3)
    b *= 2
    shallow, deep = copy.copy([a]), copy.deepcopy([a, a])
    a.append(4)
    deep[0].append(0)
    return a, t, a is b, a is a[:], shallow, deep


def case_narrowing_of_items():
    table: Dict[str, Optional[int]] = {"a": 1, "b": None}
    return [table[key] + 1 for key in table if table[key] is not None]


def case_itertools():
    xs = [1, 2, 3]
    return [
        list(itertools.chain(xs, "a")),
        list(itertools.chain.from_iterable([xs, xs])),
        list(itertools.product(xs, "ab")),
        list(itertools.product((0, 1), repeat=2)),
        [a * b for a, b in itertools.combinations(xs, 2)],
        list(itertools.permutations(xs)),
        list(itertools.islice(itertools.cycle(xs), 1, 6, 2)),
        list(itertools.accumulate(xs)),
        list(itertools.zip_longest(xs, "a")),
        list(itertools.pairwise(xs)),
        list(itertools.takewhile(lambda n: n < 9, itertools.count(0, 4))),
        list(zip(*[xs, xs])),
        functools.reduce(operator.mul, xs),
        functools.reduce(lambda text, n: text + str(n), xs, ""),
    ]


def case_heaps_and_bisection():
    heap, ordered = [], [1, 3]
    for entry in [(3, "c"), (1, "a"), (2, "b")]:
        heapq.heappush(heap, entry)
    bisect.insort(ordered, 2)
    return [heapq.heappop(heap)[1] for _ in range(3)], ordered, bisect.bisect_left(ordered, 3)


def case_ordered_dict():
    d = OrderedDict(a=1, b=2)
    d.move_to_end("a")
    d["c"] = 3
    return d.popitem(last=False), d, str(d)
