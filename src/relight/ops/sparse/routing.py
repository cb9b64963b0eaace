"""Sends an ordinary operator's call to its rule for sparse tensors, if it is given one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from relight.ops.registry.table import overloads, register, wrap_operators
from relight.ops.tensors.conversion import STRIDED_LAYOUT
from relight.tensor.core import Tensor
from relight.tensor.sparse import COO, CSR, Sparse

Body = Callable[..., Any]
Rule = TypeVar("Rule", bound=Body)

# These give 0 for 0, so they need only the stored values.
ZERO_KEEPING = ("abs", "sqrt", "relu", "tanh", "sign")
# These would read only its dtype or sizes, and give a dense tensor where PyTorch's is sparse.
REFUSED = (
    *(f"new_{kind}" for kind in ("zeros", "ones", "empty", "empty_strided", "full")),
    *(f"{kind}_like" for kind in ("zeros", "ones", "empty", "full", "rand", "randn", "randint")),
    *("bernoulli", "isreal"),
    # `backward` leaves only the gradient of its values, which is not PyTorch's `grad`.
    "prim::grad",
)
_ROUTED = (
    *("mm", "bmm", "mv", "matmul", "linear", "addmm", "addmv"),
    *("add", "add_", "sub", "sub_", "mul", "div", "neg", "pow", "sum"),
    *("t", "transpose", "numpy_T", "permute", "detach", "clone", "to", "type_as", "to_dense"),
    *("prim::requires_grad", "is_leaf", "requires_grad_", "index_select"),
    *ZERO_KEEPING,
    *REFUSED,
)
_RULES: dict[str, Body] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """The rule gets the ordinary overload's function, and then the arguments."""

    def decorate(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return decorate


def _route(name: str) -> None:
    def wrap(function: Body) -> Body:
        def choose(*args: Any) -> Any:
            for each in args:
                if type(each) is Sparse:
                    overloads("aten::coalesce")  # The rules are imported with the rare families.
                    return _RULES[name](function, *args)
            return function(*args)

        return choose

    wrap_operators(name if "::" in name else f"aten::{name}", wrap)


for _name in _ROUTED:
    _route(_name)


def layout_of(self: Tensor) -> int:
    return self.layout if type(self) is Sparse else STRIDED_LAYOUT


def _values(self: Tensor) -> Tensor:
    overloads("aten::coalesce")
    values: Tensor = _RULES["values"](self)
    return values


register("prim::layout(Tensor a) -> Layout", layout_of)
register("prim::is_sparse(Tensor a) -> bool", lambda self: layout_of(self) == COO)
register("prim::is_sparse_csr(Tensor a) -> bool", lambda self: layout_of(self) == CSR)
# Not with the other parts of a sparse tensor, since dicts have made its name a common one.
register("aten::values(Tensor(a) self) -> Tensor(a)", _values)
