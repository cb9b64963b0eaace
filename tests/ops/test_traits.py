"""The traits that operators declare, and the forms that inherit them."""

import pytest

from relight.ops.registry import table
from relight.ops.registry.traits import Trait


def traits_by_overload(name):
    return {each.schema.full_name: each.traits for each in table.overloads(name)}


def test_out_forms_inherit_traits():
    found = traits_by_overload("aten::arange")
    assert "aten::arange.out" in found
    assert set(found.values()) == {Trait.SIZES_ANYWHERE}


def test_aliases_and_in_place_forms_inherit_traits_but_a_writer_may_raise(monkeypatch):
    table.overloads("made_up::plain")  # The rare families must go into the real table.
    monkeypatch.setattr(table, "_TABLE", {})
    monkeypatch.setattr(table, "_COMPLETED", {})
    traits = Trait.RANDOM | Trait.NEVER_RAISES
    table.register("made_up::plain(Tensor self) -> Tensor", abs, in_place=True, traits=traits)
    table.register_alias("made_up::other", "made_up::plain", in_place=True)
    for name in ("made_up::plain", "made_up::other"):
        assert traits_by_overload(name) == {name: traits}
        assert traits_by_overload(f"{name}_") == {f"{name}_": Trait.RANDOM}


@pytest.mark.parametrize("kind", ["int", "float", "Scalar", "Tensor", "t"])
def test_traits_belong_to_one_overload(kind):
    traits = traits_by_overload("aten::add")[
        "aten::add" if kind == "Scalar" else f"aten::add.{kind}"
    ]
    assert (Trait.NEVER_RAISES in traits) == (kind in ("int", "float"))
    assert (Trait.NEW_CONTAINER in traits) == (kind == "t")
