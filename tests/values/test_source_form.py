"""A value's source form must parse back to it, in PyTorch and in relight."""

import io
import math

import pytest
from support.archives.records import rewritten
from support.engines import load, saved
from support.optional_torch import torch

from relight.errors import SaveError
from relight.tensor.core import adopt
from relight.tensor.dtypes import FLOAT64
from relight.types import structural as t
from relight.types.nominal import ClassType, EnumType
from relight.types.parsing import TypeParser
from relight.types.tokens import Tokens
from relight.values.objects import Device, EnumMember, Object
from relight.values.source_form import source_form


def parse(text):
    return TypeParser(Tokens(text, "test")).type()


def returning(text, type_):
    code = f"""class PlaceholderModule(Module):
  __parameters__ = []
  __buffers__ = []
  training : bool
  def forward(self: __torch__.PlaceholderModule) -> {type_}:
    value = {text}
    return value
"""
    changes = {"code/__torch__.py": lambda _: code, "code/__torch__.py.debug_pkl": None}
    return rewritten(saved("def f():\n  return 1"), changes)


@pytest.mark.parametrize(
    ("value", "type_text"),
    [
        (None, "NoneType"),
        ((True, -7, 2**63 - 1, -(2**63)), "(bool, int, int, int)"),
        ([0.1, -0.0, 3.0, 1e16, 1.5e300, 1e-7, math.inf, -math.inf, math.nan], "float[]"),
        ([1.5 - 2j, -1 + 0j, complex(-0.0, -0.0), complex(math.inf, math.nan)], "complex[]"),
        (["", "é€", "\\303", "'\"\\", "\x001", "".join(map(chr, range(128)))], "str[]"),
        ([], "int[]"),
        ([], "Tensor[]"),
        ([1], "int?[]"),
        ([None, 1], "int?[]"),
        ([[], [1]], "int[][]"),
        ([[], 1], "Union(int, str[])[]"),
        ([(1, None)], "(int, str?)[]"),
        ([(1, "a"), (2, None)], "(int, str?)[]"),
        (((), (1,), []), "((), (int), str[])"),
        ({}, "Dict(int, float)"),
        ({}, "Dict(str, Tensor)"),
        ({"b": None, "a": [2]}, "Dict(str, int[]?)"),
        ({2: {}}, "Dict(int, Dict(str, bool))"),
    ],
    ids=str,
)
def test_it_parses_back(value, type_text):
    type_ = parse(type_text)
    archive = returning(source_form(value, type_), type_)
    assert repr(torch.jit.load(io.BytesIO(archive))()) == repr(value)
    assert repr(load(archive)()) == repr(value)


def test_a_device_parses_back():
    archive = returning(source_form(Device("cuda", 1)), t.DEVICE)
    assert torch.jit.load(io.BytesIO(archive))() == torch.device("cuda", 1)


def test_only_what_is_not_evident_is_annotated():
    assert source_form([1, 2]) == "[1, 2]"
    assert source_form({"a": (1.0,)}) == '{"a": (1.,)}'
    assert source_form([], parse("int[]")) == "annotate(List[int], [])"
    assert source_form([[]], parse("int[][]")) == "[annotate(List[int], [])]"


def test_declared_types_go_by_their_qualified_names():
    red = EnumMember(EnumType("__torch__.Color", t.INT, {"RED": 1}), "RED")
    point = t.NamedTupleType("__torch__.Point", ["x", "tags"], [t.INT, parse("str[]")])
    assert source_form([red]) == "[__torch__.Color.RED]"
    assert source_form(red, type_text=lambda type_: "renamed.Color") == "renamed.Color.RED"
    assert source_form((1, []), point) == "__torch__.Point(1, annotate(List[str], []))"


def test_a_hook_comes_first_at_every_depth():
    def hook(value, type_):
        return {t.TENSOR: "CONSTANTS.c0", t.INT: "n"}.get(type_)

    value = {"a": (adopt(1.0, FLOAT64), [1], 2.5)}
    assert source_form(value, hook=hook) == '{"a": (CONSTANTS.c0, [n], 2.5)}'


@pytest.mark.parametrize(
    ("value", "type_", "cause"),
    [
        ([adopt(1.0, FLOAT64)], None, "`Tensor` cannot be written as source"),
        (Object(ClassType("__torch__.A")), None, "`__torch__.A` cannot be written as source"),
        ("a", t.INT, "`str` cannot stand for `int`"),
    ],
)
def test_what_has_no_source_form_is_refused(value, type_, cause):
    with pytest.raises(SaveError, match=cause):
        source_form(value, type_)
