import re

import pytest
from support.optional_torch import torch

import relight
from relight.ops.registry.matching import Match, match_overloads
from relight.ops.registry.table import all_operators, overloads
from relight.types import structural as t
from relight.types.nominal import ClassType, EnumType
from relight.types.parsing import TypeParser, parse_schema
from relight.types.subtyping import is_subtype, join
from relight.types.tokens import Tokens
from relight.values.capsules import PACKED_CLASSES


def parse(text):
    return TypeParser(Tokens(text, "test")).type()


@pytest.mark.parametrize(
    ("schema_text", "annotation"),
    [
        ("Tensor?[]", "List[Optional[Tensor]]"),
        ("int[]?", "Optional[List[int]]"),
        ("(int, (str, float))", "Tuple[int, Tuple[str, float]]"),
        ("()", "Tuple[()]"),
        ("Dict(str, Scalar)", "Dict[str, number]"),
        ("Union(int, str, NoneType)", "Union[int, str, NoneType]"),
        ("Future(Tensor)", "Future[Tensor]"),
    ],
)
def test_a_type_has_two_spellings(schema_text, annotation):
    assert (parse(schema_text).schema_text(), str(parse(schema_text))) == (schema_text, annotation)


@pytest.mark.parametrize(
    ("actual", "wanted", "fits"),
    [
        ("int", "Scalar", True),
        ("bool", "Scalar", False),
        ("int", "float", False),
        ("NoneType", "Tensor?", True),
        ("int?", "int", False),
        ("int?", "Union(str, int, NoneType)", True),
        ("(int, NoneType)", "(Scalar, str?)", True),
        ("(int, int)", "(int)", False),
        ("int[]", "int?[]", False),
        ("Dict(str, int)", "Dict(str, Scalar)", False),
        ("Future(int)", "Future(int?)", True),
        ("int[]", "Any", True),
    ],
)
def test_subtyping(actual, wanted, fits):
    assert is_subtype(parse(actual), parse(wanted)) is fits


def test_declared_types_are_equal_only_to_themselves():
    first, second = (EnumType("Color", t.INT, {"RED": 1}) for _ in range(2))
    assert is_subtype(first, t.ANY_ENUM)
    assert not is_subtype(first, second)
    assert not is_subtype(ClassType("A"), ClassType("A"))


def test_a_named_tuple_is_a_tuple_but_not_the_reverse():
    named, plain = t.NamedTupleType("P", ["x"], [t.INT]), t.TupleType(t.INT)
    assert is_subtype(named, plain)
    assert not is_subtype(plain, named)


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ("int", "NoneType", "int?"),
        ("int", "float", "Scalar"),
        ("(int, NoneType)", "(int, str)", "(int, str?)"),
        ("int[]", "str", "Union(str, int[])"),
    ],
)
def test_join(first, second, joined):
    assert join(parse(first), parse(second)) == parse(joined)


def test_a_schema_keeps_aliases_defaults_and_keywords():
    schema = parse_schema(
        "aten::f.g(Tensor(a! -> *) self, int[2] size=1, *, float? p=0) -> Tensor(a)[]"
    )
    self, size, p = schema.arguments
    assert (self.alias.is_written, self.alias.after) == (True, {"*"})
    assert (size.length, size.default, size.keyword_only) == (2, [1, 1], False)
    assert (repr(p.default), p.keyword_only) == ("0.0", True)
    assert schema.returns[0].alias.of_elements


def test_a_malformed_schema_is_pointed_at():
    with pytest.raises(relight.CompileError, match=r"(?s)1:9: error: unknown type `Tensr`.*\^{5}"):
        parse_schema("aten::f(Tensr x) -> ()")


def reparsed(schema):
    return parse_schema(str(schema), PACKED_CLASSES.get)


def test_every_schema_is_the_one_that_pytorch_has():
    schemas = [each.schema for each in all_operators()]
    assert len({schema.full_name for schema in schemas}) == len(schemas)
    for schema in schemas:
        assert str(reparsed(schema)) == str(schema)
        # Ours alone, gone from PyTorch, or an extension's.
        unknown = (
            "legacy::",
            "py::",
            "relight::",
            "prepacked::",
            "torchvision::",
            "torch_scatter::",
        )
        # For dicts, one generic overload stands in place of one for each type of key.
        if not schema.name.startswith(unknown) and not schema.overload.startswith("Dict"):
            # Where eager PyTorch rounds otherwise than TorchScript, the overload has a twin.
            theirs = torch._C._get_schema(schema.name, schema.overload.replace("eager", "Scalar"))
            assert str(reparsed(theirs)) == str(schema).replace(".eager(", ".Scalar(")


def test_a_call_of_an_overload_that_we_lack_is_not_taken_for_another():
    # Each of these means the same as the overload of ours that takes its arguments.
    equivalent = re.compile(
        r"aten::(sort(ed)?\.\w+|len.any|split|copy_.Tensor|pow.int_to_int|numpy_T.a)"
    )
    ours = {each.schema.full_name for each in all_operators()}
    compared = 0
    for theirs in torch._C._jit_get_all_schemas():
        if not overloads(theirs.name) or re.search(r"Dict\(|Quantizer|PyObject", str(theirs)):
            continue
        schema = reparsed(theirs)
        if schema.full_name not in ours and not equivalent.fullmatch(schema.full_name):
            args = [each.type for each in schema.arguments if not each.keyword_only]
            keywords = {each.name: each.type for each in schema.arguments if each.keyword_only}
            candidates = [each.schema for each in overloads(schema.name)]
            assert not isinstance(match_overloads(candidates, args, keywords), Match), schema
            compared += 1
    assert compared
