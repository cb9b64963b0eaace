"""What the compiler says of programs that it refuses. «» mark what it must underline."""

import re
import textwrap

import pytest
from support.against_cpython import define
from support.optional_torch import torch

import relight

POINT = "class P:\n def __init__(self):\n  self.x = 1\n"
REFUSED = [
    ("def f(count: int):\n return «cuont»", "`cuont` is not defined", "did you mean `count`"),
    ("def f():\n y = «x»\n x = 1", "read before it is assigned"),
    ("def f(a: bool):\n if a:\n  y = 1\n return «y»", "not defined on every path", "before the `if`"),
    ("def f(n: int) -> str:\n return «n»", "result of `f` must be `str`, not `int`"),
    ("def f(x: float) -> int:\n return «x»", "must be `int`, not `float`"),
    ("def f(n: int) -> int:\n «if n:»\n  return 1", "may end without returning"),
    ("def f(n: Optional[int]):\n return «n + 1»", "`NoneType` and an `int`", "is not None"),
    ("def f(s: Optional[str]):\n return «s.upper()»", "no attribute `upper`", "may be None"),
    ("def f(d: Dict[str, int]) -> int:\n return «d.get('a')»", "not `Optional[int]`", "may be None"),
    ("def f(v: Union[int, str]):\n return «len(v)»", "`int` has no length", "isinstance"),
    ("def f(v: Any):\n return «v.real»", "no known attribute", "isinstance"),
    ("def f(n: int):\n return «'n=' + n»", "`+` cannot take a `str` and an `int`", "str(...)"),
    ("def f(n: int):\n return «n < 'a'»", "`<` cannot compare"),
    ("def f(xs: List[int]):\n «xs.append('a')»", "must be `int`, not `str`"),
    ("def f():\n xs: List[int] = «[1.5]»", "must be `List[int]`"),
    ("def f():\n n: int = «'a'»", "`n` must be `int`"),
    ("def f(xs: List[int]):\n «xs.apend»(1)", "no attribute `apend`", "did you mean `append`"),
    ("def f(xs: List[int]):\n return «xs[1.0]»", "an `int` is needed"),
    ("def f(d: Dict[str, int]):\n return «d[1]»", "keys of this"),
    ("def f():\n return «{[1]: 2}»", "unhashable type"),
    ("def f(t: Tuple[int, str]):\n return «t[2]»", "out of range"),
    ("def f(t: Tuple[int, str]):\n «t[0]» = 1", "cannot be assigned"),
    ("def f():\n «a, b» = 1, 2, 3", "cannot be unpacked into 2"),
    ("def f(n: int):\n «for i in n:»\n  pass", "cannot be iterated over"),
    ("def f(n: int):\n «n()»", "cannot be called"),
    ("def f(n: int):\n with «n»:\n  pass", "not a context manager"),
    ("def f():\n «raise 'text'»", "only an exception can be raised"),
    ("def f(xs: List[int]):\n return «','.join(xs)»", "`join` takes strings"),
    ("def f():\n return «9223372036854775808»", "does not fit in a 64-bit int"),
    ("def f():\n xs = «[]»\n xs.append(xs)", "keeps growing", "class"),
    ("def f(t):\n return «f((t, t))»", "keeps growing"),
    ("def g(a: int): pass\ndef f():\n «g('a')»", "`a` of `g` must be `int`, not `str`"),
    ("def g(a: int): pass\ndef f():\n «g()»", "missing the argument `a`", "defined here"),
    ("def g(a: int): pass\ndef f():\n «g(1, 2)»", "too many positional"),
    ("def g(a: int): pass\ndef f():\n «g(1, a=2)»", "given `a` twice"),
    ("def g(size: int = 1): pass\ndef f():\n «g(sise=1)»", "no keyword argument `sise`", "`size`"),
    ("def g(*ns: int): pass\ndef f():\n «g(1, 'a')»", "each of `ns` of `g` must be `int`"),
    ("def f():\n return «len(1, 2)»", "`len` cannot take these arguments"),
    ("def g(a: int): pass\ndef f():\n g(a=1, **«{'a': 1}»)", "`a` is given twice"),
    ("def f():\n return «min(key=abs)»", "`min` takes an iterable"),
    ("def f():\n return «max(1, 2, default=0)»", "`default` only with one iterable"),
    ("def f(d: Dict[str, int]):\n return «d.get(key='a')»", "`dict.get` cannot take these arguments"),
    ("def f(d: Dict[str, int]):\n «d[1]» = 2", "a key of a `Dict[str, int]` must be `str`"),
    ("def f(ps: List[List[float]]):\n return «math.dist(*ps)»", "`*` of unknown length"),
    ("def f(s: str):\n return «s.format_map(s)»", "`format_map` of a `str`"),
    ("import operator\ndef f():\n return «operator.attrgetter(None)»", "names that are spelled out"),
    ("def f(x, more: Dict[str, str]):\n return «torch.meshgrid(x, x, **more)»", "`**` of a dict"),
    ("def f(x, more: Dict[str, int]):\n return «torch.Tensor.sum(x, **more)»", "`**` of a dict"),
    ("def f(x, more: Dict[str, bool]):\n return «x.float(**more)»", "`**` of a dict"),
    ("def f(x):\n return «x.argsort(decending=True)»", "no overload", "did you mean `descending`"),
    ("def f(x: «Lisst[int]»): pass", "`Lisst` is not defined"),
    ("def f(x: «3»): pass", "not a type"),
    ("def f(x: «bytes»): pass", "not a type that relight supports"),
    (POINT + "def f():\n return «P().y»", "`P` has no attribute `y`", "initialise it in `__init__`"),
    (POINT + " def m(self):\n  «self.other» = 1", "no attribute `other`", "initialise it in `__init__`"),
    (POINT + " def m(self):\n  «self.x» = 'a'", "is `int`, and cannot be assigned a `str`"),
    (POINT + "def f():\n return «sorted([P(), P()])»", "cannot compare", "__lt__(self, other: P) -> bool"),
    (POINT + "def f():\n return «P(1)»", "too many positional"),
    ("class C:\n def __init__(self, a: bool):\n  if a:\n   «self.x» = 1", "not assigned on every path", "top level"),
    ("class T(NamedTuple):\n a: int\ndef f():\n return «T(1).b»", "`T` has no attribute `b`"),
    ("class T(NamedTuple):\n a: int\ndef f():\n return «T('a')»", "`a` of `T` must be `int`"),
    ("class E(Enum):\n A = 1\ndef f():\n return «E.B»", "no attribute `B`"),
    ("import relight\n@relight.interface\nclass I:\n def m(self): pass\n" + POINT + "def g(i: I): pass\ndef f():\n «g(P())»", "must be `I`, not `P`"),
    ("«class C:»\n def __getattr__(self, n): pass", "does not support", "__getattr__"),
    ("def f(x):\n return «x.sofmax»(0)", "does not support `Tensor.sofmax`", "did you mean `softmax`"),
    ("def f(x):\n return «torch.nonesuch(x)»", "does not support `torch.nonesuch`"),
    ("def f(s):\n return «s + 'a'»", "`s` has no annotation, and so is taken for a tensor"),
    ("def f(x):\n return «x['a']»", "cannot be indexed by a `str`"),
    ("def f():\n return «open('x')»", "does not support", "relight.ignore"),
    ("def f():\n return «eval('1')»", "does not support calling `eval`"),
    ("def f():\n return «b'x'»", "does not support `bytes`"),
    ("def f(x, name: str):\n return «getattr(x, name)»", "known only at run time"),
    ("def f():\n «class C:»\n  pass", "defined inside a compiled function"),
    ("«import os»", "cannot import `os`"),
    ("«print(1)»", "outside a function"),
    ("def f(«:»\n pass", "invalid syntax"),
    ("«return 1»", "'return' outside function"),
]  # fmt: skip


def error_of(source):
    with pytest.raises(relight.CompileError) as caught:
        relight.CompilationUnit(source)
    return str(caught.value)


@pytest.mark.parametrize("case", REFUSED, ids=[case[1] for case in REFUSED])
def test_refusal(case):
    marked, *phrases = case
    text = error_of(re.sub("[«»]", "", marked))
    before, underlined = re.match("(.*)«(.*)»", marked, re.DOTALL).groups()
    line, column = before.count("\n") + 1, len(before.rpartition("\n")[2])
    assert text.startswith(f"<string>:{line}:{column + 1}: error: ")
    assert re.search(rf"\| {' ' * column}\^{{{len(underlined)}}}(?!\^)", text), text
    for phrase in phrases:
        assert phrase in text


def test_branches_that_disagree_are_both_shown():
    source = """
        def f(big: bool) -> int:
            if big:
                scale = 1
            else:
                scale = "half"
            return scale
    """
    assert error_of(textwrap.dedent(source)) == textwrap.dedent("""\
        <string>:7:12: error: `scale` has a different type in each branch, and the result of `f` must be `int`, not `Union[int, str]`
          4 |         scale = 1
            |         --------- `int` here
          6 |         scale = "half"
            |         -------------- `str` here
          7 |     return scale
            |            ^^^^^
        help: give it one type, or tell them apart with `isinstance` before this use""")


def test_the_chain_of_calls_is_shown():
    source = """
        def top(n: int):
            return middle([n])
        def middle(xs):
            return list(map(lambda x: x.upper(), xs))
    """
    assert error_of(textwrap.dedent(source)) == textwrap.dedent("""\
        <string>:5:31: error: `int` has no attribute `upper`
          5 |     return list(map(lambda x: x.upper(), xs))
            |                               ^^^^^^^
        <string>:5: note: compiled for this call in `middle`
          5 |     return list(map(lambda x: x.upper(), xs))
            |                 ----------------------------
        <string>:3: note: compiled for this call in `top`
          3 |     return middle([n])
            |            -----------""")


def test_a_failed_overload_lists_the_nearest_first():
    lines = error_of("def f(x):\n return x.max(0, keepdim='yes')").splitlines()
    assert "no overload of `Tensor.max` takes (int, keepdim=str)" in lines[0]
    assert lines[4].startswith("  aten::max.dim(Tensor self, int dim, bool keepdim=False)")
    assert lines[5] == "    `keepdim` must be `bool`, not `str`"
    assert "    `other` must be `Tensor`, not `int`" in lines[6:]


def test_an_error_in_relights_own_source_is_shown_at_the_call():
    text = error_of("import functools\ndef f():\n return functools.reduce(max, 3)")
    assert text.startswith("<string>:3:9: error: an `int` cannot be iterated over")
    assert "prelude" not in text


def test_columns_count_characters():
    text = error_of("def f():\n\treturn 'é😀' + nope")
    assert text.splitlines()[0].startswith("<string>:2:16:")
    assert text.splitlines()[1].index("nope") == text.splitlines()[2].index("^")


def test_code_that_reads_every_loaded_module_is_refused():
    with pytest.raises(relight.CompileError, match=r"does not support `sys\.modules`"):
        relight.script(define("import sys\ndef f(name: str): return name in sys.modules")["f"])


def test_a_flag_that_chooses_the_result_cannot_hide_in_a_spread():
    names = define(
        "pool = torch.nn.functional.max_pool1d\n"
        "def named(x, more: dict[str, bool]): return pool(x, 2, **more)\n"
        "def listed(x, more: list[int]): return pool(x, *more)"
    )
    named, listed = (relight.script(names[name]) for name in ("named", "listed"))
    x = torch.tensor([[1.0, 3.0, 2.0]])
    assert named(x, {"ceil_mode": True}).tolist() == [[3, 2]]
    assert listed(x, [2, 1]).tolist() == [[3, 3]]
    for function, more in ((named, {"return_indices": True}), (listed, [2, 1, 0, 1, 0, 1])):
        with pytest.raises(NotImplementedError, match="`return_indices` inside"):
            function(x, more)
