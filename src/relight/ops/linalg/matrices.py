"""What the operators of linear algebra share."""

from __future__ import annotations

from relight.errors import runtime_error
from relight.ops.support import require_same_dtype
from relight.ops.tensors.creation import eye
from relight.tensor import parts, views
from relight.tensor.core import Tensor
from relight.tensor.layout import Dims, broadcast_sizes
from relight.tensor.matrices.linalg import transposed
from relight.tensor.primitive import Form, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full
from relight.tensor.primitives.reductions import everywhere, largest


def require_matrices(operation: str, matrices: Tensor, square: bool = False) -> None:
    if matrices.ndim < 2 or (square and matrices.sizes[-1] != matrices.sizes[-2]):
        kind = "square matrices" if square else "matrices"
        raise runtime_error(f"{operation} needs {kind}, not shape {list(matrices.sizes)}")


def require_factorable(operation: str, matrices: Tensor, square: bool = False) -> None:
    require_matrices(operation, matrices, square)
    if matrices.dtype.is_half or not matrices.dtype.is_inexact:
        raise runtime_error(
            f"{operation} needs float32, float64 or a complex dtype, not {matrices.dtype}"
        )


def require_success(operation: str, info: Tensor, fault: str = "singular") -> None:
    if not everywhere(p.equal(info, 0)):
        step = read(largest(info, tuple(range(info.ndim)))).item()
        raise runtime_error(f"{operation}: a matrix is {fault}, as its row {step} shows")


def adjoint(matrices: Tensor) -> Tensor:
    return parts.conjugate(transposed(matrices))


def batched(matrices: Tensor, batch: Dims) -> Tensor:
    return views.broadcast(matrices, (*batch, *matrices.sizes[-2:]))


def identity(like: Tensor, rows: int, columns: int) -> Tensor:
    """A view, with the dtype and batch of `like`."""
    return batched(eye(rows, columns, like.dtype.code, None, None, None), like.sizes[:-2])


def nothing(like: Tensor) -> Tensor:
    """The empty tensor that stands for a result that was not asked for."""
    return full(Form(like.dtype, (0,)), 0)


def system(
    operation: str, matrices: Tensor, right: Tensor, square: bool = True
) -> tuple[Tensor, Tensor]:
    """The two sides of `matrices @ x = right`, checked, with one batch shape."""
    require_factorable(operation, matrices, square)
    require_matrices(operation, right)
    require_same_dtype(operation, A=matrices, B=right)
    if matrices.sizes[-2] != right.sizes[-2]:
        raise runtime_error(
            f"{operation}: {matrices.sizes[-2]} equations cannot have {right.sizes[-2]} right sides"
        )
    batch = broadcast_sizes(matrices.sizes[:-2], right.sizes[:-2])
    return batched(matrices, batch), batched(right, batch)


def is_vectors(matrices: Tensor, right: Tensor) -> bool:
    """Whether PyTorch reads a right side as one vector for each matrix."""
    return right.ndim == 1 or right.sizes == matrices.sizes[:-1]
