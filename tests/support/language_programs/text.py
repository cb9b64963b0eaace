import string
from enum import Enum
from typing import NamedTuple


def case_f_strings():
    x, n, word, width = 3.14159, 255, "né", 9
    return [
        f"{x:.2f}|{x:10.3e}|{n:#06x}|{n:,}|{n:+b}|{word:*^{width}}|{0.256:.1%}|{x:{width}.{n // 85}}",
        f"{word!r} {word!a} {n=} {{literal}} {None} {[word, x]} {(n,)} {True:d} {f'{n}' * 2}",
        f"",  # noqa: F541
    ]


def case_format_and_percent():
    values = {"a": 1, "b": 2.5}
    return [
        "{1} {0:>4} {name!r} {0}".format(7, "x", name="y"),
        "{a}-{b:.0f}".format(**values) + "{0[1]}{1}".format(*[[4, 5], [6]]),
        "%5d|%-5s|%05.1f|%x|%r|%c" % (42, "ab", 2.55, 255, "q", 65),
        "%(a)s" % values + "%s" % [1] + "%s" % None,
        format(1234567.891, "_.1f") + format("s") + "{b}".format_map(values),
    ]


def case_unicode():
    text = "Ǆ straße 😀é"
    return [
        len(text),
        text[-2],
        text.upper(),
        text.casefold(),
        text.title(),
        sorted("éeZ😀\uffff"),
        "٣".isdigit(),
        int("٣"),
    ]


def case_methods():
    return [
        ",".join(str(n) for n in range(3))
        + "".join(reversed("abc"))
        + "-".join("xy")
        + "".join([]),
        "a b  c".split(maxsplit=1),
        "a\tb".expandtabs(4),
        "abc".translate(str.maketrans("ab", "xy", "c")),
        "abc".startswith(("x", "b"), 1),
        "abc".count(""),
        "ab" * -1 + 2 * "c",
        "x" not in "abc",
        string.ascii_lowercase[:3],
        list(map(str.strip, [" a", "b "])),
    ]


class Colour(Enum):
    RED = 1


class Pair(NamedTuple):
    left: str
    right: float


class Plain:
    def __init__(self, n: int) -> None:
        self.n = n

    def __repr__(self) -> str:
        return f"Plain({self.n})"


class Money(Plain):
    def __str__(self) -> str:
        return f"${self.n}"

    def __format__(self, spec: str) -> str:
        return "$" + format(self.n, spec)


def case_objects_as_text():
    plain, money = Plain(1), Money(2)
    return [
        str(plain) + repr(money) + str(money) + f"{money:03} {money!s} {plain}",
        str([plain, {"k": (money,)}])
        + "%s %r" % (money, money)
        + "{0} {0.n} {1:2}".format(plain, money),
        f"{Colour.RED} {[Colour.RED]} {Pair('a', 1.0)} {[Pair('b', 2)]} {range(2)} {set()} { {1: 2}.items() }",
        str(int) + str(type(plain).__name__) + money.__class__.__name__,
    ]


def case_print():
    items = [1.0, "a"]
    print("x", 1, 0.1, None, items, Money(3))
    items.append("late")
    print(*items, sep="|", end="!\n")
    print()
