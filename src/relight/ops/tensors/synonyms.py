"""Other names for operators."""

# The originals have to be registered first.
from relight.ops.pointwise import arithmetic, complex_tensors, elementary, special  # noqa: F401
from relight.ops.registry.table import register, register_alias
from relight.ops.registry.traits import Trait
from relight.ops.tensors import conversion, items, shapes, storage  # noqa: F401

_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
_WITH_IN_PLACE = {
    **{f"arc{name}": f"a{name}" for name in _TRIGONOMETRIC},
    "absolute": "abs",
    "negative": "neg",
    "fix": "trunc",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
}
_SPECIAL = {
    **{name: name for name in ("erf", "erfc", "erfinv", "exp2", "expm1", "log1p")},
    **{name: name for name in ("digamma", "i0", "logit", "sinc")},
    "expit": "sigmoid",
    "psi": "digamma",
    "gammaln": "lgamma",
    "multigammaln": "mvlgamma",
    "gammainc": "igamma",
    "gammaincc": "igammac",
}

for _name, _original in _WITH_IN_PLACE.items():
    register_alias(f"aten::{_name}", f"aten::{_original}", in_place=True)
for _name, _original in _SPECIAL.items():
    register_alias(f"aten::special_{_name}", f"aten::{_original}")
for _name in ("size", "stride", "numel", "storage_offset"):
    register_alias(f"aten::sym_{_name}", f"aten::{_name}")
register_alias("aten::_local_scalar_dense", "aten::item")
register_alias("aten::_conj_physical", "aten::conj_physical")


register(
    "aten::sym_is_contiguous(Tensor self, MemoryFormat memory_format=0) -> SymBool",
    conversion.is_contiguous,
)
register("aten::lift_fresh(Tensor(a) self) -> Tensor(a)", lambda self: self, traits=Trait.MAY_ALIAS)
register(
    "aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", shapes.view, traits=Trait.MAY_ALIAS
)
register(
    "aten::unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]", shapes.split
)
register(
    "aten::unsafe_split_with_sizes(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]",
    shapes.split_with_sizes,
)
