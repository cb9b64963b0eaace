import copy
from typing import Dict, List, Optional, Tuple

import torch
import torch.nn.functional as F
from torch import Tensor

import relight

WEIGHT = torch.linspace(-1, 1, 6).reshape(2, 3)


def case_reading_by_index():
    x, rows, i = torch.arange(24).view(2, 3, 4), torch.tensor([1, 0]), 1
    mask = x[0, :, 0] > 0
    return [
        *(
            x[i],
            x[-1, 1:, ::2],
            x[..., i],
            x[None, :, None],
            x[:, -9:9],
            x[()],
            x[...],
            x[True],
            x[:, False],
        ),
        *(
            x[rows],
            x[rows, :, rows],
            x[:, [0, 2], [1, 3]],
            x[0, :, rows],
            x[:, mask],
            x[x % 5 == 0],
        ),
        *(
            x[rows[:, None], rows],
            x[(0, 1), 2],
            x[torch.tensor(1), ..., rows],
            x[[]],
            x[slice(1, None), range(2)],
        ),
        x[:, rows[0] : rows[0] + 1, :: i + 1],
    ]


def case_writing_by_index():
    x, rows = torch.zeros(3, 4), torch.tensor([2, 0])
    x[0] = 1
    x[:, 1] = torch.tensor([1, 2, 3])
    x[1, 2:] += 0.5
    x[rows, 3] = torch.tensor([7.0, 8.0])
    x[x == 0] = -1
    x[..., 0] *= 2
    x[2, :2] = torch.ones(1, 1, 2)
    x[rows] += 1
    x[1][1] = True
    n = torch.zeros(2, dtype=torch.int64)
    n[0] = 2.7
    return x, n


def case_operators():
    x, n = torch.tensor([1.0, -2.5]), torch.tensor([3, -4])
    return [
        *(
            2 - x,
            3 / x,
            2**x,
            7 // n,
            7.5 // n,
            7 % n,
            -x,
            +x,
            abs(n),
            ~n,
            n & 6,
            6 | n,
            x @ x,
            True + n,
        ),
        *(
            1 < x,
            x >= n,
            n != 3,
            (n > 0) ^ True,
            x == None,
            1.0 in x,
            sum([x, x]),
            max(x[0], x[1]),
            max(x[1], 0),
        ),
    ]


def case_augmented_operators_write_in_place():
    n = torch.tensor([12, -7])
    alias, m = n, torch.eye(2)
    before = m
    n //= 2
    n %= 5
    n **= 2
    n |= 8
    n ^= 1
    n &= 13
    n <<= 2
    n >>= 1
    m @= m * 2
    return alias, m, before


def flat(x: Tensor) -> List[int]:
    return x.size()


def case_shapes_are_tuples():
    x = torch.zeros(2, 3, 4)
    batch, *rest = x.shape
    return [
        *(
            x.shape,
            x.shape[1:],
            x.size() == (2, 3, 4),
            x.shape == [2, 3, 4],
            x.shape[:1] + (5,),
            str(x.shape),
            rest,
        ),
        *(
            x.stride(),
            x.shape.numel(),
            x.view(batch, -1).shape,
            x.permute(2, 0, 1).size(),
            torch.Size([1, 2]),
        ),
        *(
            x.new_ones(x.shape[:1] + (2,)),
            torch.ones(*rest),
            torch.zeros(size=(1,)),
            x.reshape([-1]).ndim,
            x.mT.shape,
        ),
        *(
            x.split(1)[1].shape,
            len(x.chunk(2, dim=2)),
            isinstance(x.unbind(), tuple),
            tuple(flat(x)),
        ),
    ]


def cast(x: Tensor, dtype: Optional[torch.dtype] = None) -> Tensor:
    return x.to(dtype) if dtype is not None else torch.zeros(1, dtype=dtype)


def case_dtypes_and_devices():
    x = torch.ones(2, dtype=torch.float64, device="cpu")
    sizes: Dict[torch.dtype, int] = {torch.float32: 4, torch.double: 8}
    return [
        *(
            x.dtype,
            str(x.dtype),
            f"{[x.int().dtype, x.device]}",
            sizes[x.dtype],
            x.dtype is torch.float64,
            x.device,
        ),
        *(
            x.dtype.is_floating_point,
            x.dtype in (torch.half, torch.float),
            x.element_size(),
            x.type(torch.bool),
        ),
        *(
            cast(x, torch.uint8),
            cast(x),
            x.char(),
            x.short(),
            x.byte(),
            x.half(),
            x.to(x.device, torch.int32),
        ),
        *(
            torch.iinfo(torch.int8).min,
            torch.finfo(torch.half).max,
            torch.finfo().tiny,
            torch.result_type(x, 1),
        ),
    ]


def case_tensors_from_data():
    return [
        torch.tensor(0.1, dtype=torch.float64),
        torch.tensor([[1, 2.5], (True, 0)]),
        torch.tensor([torch.tensor(1), torch.tensor(2)]),
        torch.tensor([]),
        torch.tensor(range(3)),
        torch.as_tensor([True]),
        torch.ones(1).double().new_tensor([1]),
        torch.full((2,), 3),
        torch.arange(0, 1, 0.25),
    ]


def case_numbers_from_tensors():
    x = torch.tensor([[1, 2], [3, 4]])
    rows = x.tolist()
    rows[0].append(9)
    (a, b), _ = x.float().tolist()
    return [
        rows,
        a / b,
        x[0, 0].item() + 1,
        (x > 1)[0, 1].item(),
        [10, 20][x[0, 0]],
        list(range(x[0, 1])),
        sum(rows[1]),
        x.sum().tolist(),
    ]


def case_named_results():
    x = torch.tensor([[3.0, 1.0], [2.0, 5.0]])
    values, indices = x.sort(descending=True)
    return [
        values,
        indices,
        x.max(1).indices,
        torch.topk(x, k=1)[0],
        x.min(dim=0, keepdim=True),
        x.sum(axis=(0, 1)),
        x.norm(dim=1),
        torch.norm(x, p=1),
    ]


def case_tensors_as_text():
    x = torch.tensor([0.5, -12.25])
    print(x, x.long(), x[0])
    return [
        f"{x} {x[0]} {x[1]:.1f}",
        str([x > 0]),
        repr(x.double()[:0]),
        "%d %s" % (x[1], x),
        str(x.max(0)),
    ]


def case_functional():
    x = torch.linspace(-2, 2, 6).view(2, 3)
    y = x.clone()
    F.relu(y, inplace=True)
    return [
        *(
            y,
            F.softmax(x, dim=-1),
            F.linear(x, WEIGHT),
            F.gelu(x),
            F.layer_norm(x, (3,)),
            F.pad(x, (1, 0), value=2),
        ),
        *(
            F.dropout(x, 0.5, training=False),
            F.normalize(x),
            F.leaky_relu(x, 0.2),
            F.mse_loss(x, y, reduction="sum"),
        ),
        F.embedding(torch.tensor([1]), x),
        F.batch_norm(x, x[0], x[1].abs()),
    ]


def case_accumulating_from_zero():
    total, count = 0, 0.0
    for row in WEIGHT:
        total = total + row
        count += row.sum()
    return total.mean(), count


def case_no_grad():
    with torch.no_grad():
        inside = torch.is_grad_enabled()
    return inside, torch.is_grad_enabled()


def case_tensor_errors_can_be_caught():
    out = []
    x = torch.zeros(2)
    for action in (
        lambda: x[2],
        lambda: x + torch.zeros(3),
        lambda: bool(x),
        lambda: len(x[0]),
        lambda: x[::-1],
        lambda: x[0, 0],
    ):
        try:
            action()
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            out.append(type(error).__name__)
    return out


def scaled(x: Tensor, by: float = 2.0) -> Tuple[Tensor, float]:
    return x * by, by


@torch.jit.ignore
def in_torch(x: Tensor, notes: List[str]) -> Tensor:
    notes.append(type(x).__name__)
    return x.cummax(0).values


@torch.jit.unused
def not_compiled(x):
    return eval("x")


def case_torch_jit_spellings():
    x = torch.tensor([1.0, 0.0])
    notes = torch.jit.annotate(List[str], [])
    futures: List[torch.jit.Future[Tuple[Tensor, float]]] = [torch.jit.fork(scaled, x, by=3.0)]
    if x.sum() < 0:
        x = not_compiled(x)
    return (
        futures[0].wait(),
        in_torch(x, notes),
        notes,
        torch.jit.isinstance(notes, List[str]),
        torch.jit.isinstance([1], List[str]),
    )


def case_relight_spellings():
    values = relight.annotate(List[Optional[int]], [])
    values.append(None)
    future = relight.fork(lambda n: [n] * 2, 4)
    return (
        values,
        relight.wait(future),
        relight.isinstance({"a": [1]}, Dict[str, List[int]]),
        torch.is_tensor(WEIGHT),
    )


def distinct(a: Tensor, b: Tensor):
    return len(set([a, b])), copy.deepcopy([a + 1])


def case_identity_and_copies_stay_out_of_plans():
    x, y = torch.zeros(1), torch.ones(1)
    return [distinct(a, b) for a, b in [(x, y), (y, y), (y, x)]]


def case_functions_that_pytorch_writes_in_python():
    x, v = torch.arange(6.0).view(2, 3), torch.tensor([2, 0, 2])
    return [
        *(
            torch.einsum("ij,kj->ik", x, x),
            torch.einsum("ii", [x[:, :2]]),
            torch.tensordot(x, x, dims=2),
        ),
        *(torch.meshgrid(v, v[:2], indexing="xy"), torch.atleast_2d(v, x), torch.block_diag(x, x)),
        *(
            v.unique(),
            torch.unique(v, return_counts=True),
            v.nonzero(as_tuple=True),
            torch.where(v > 0),
        ),
        *(torch.broadcast_shapes(x.shape, 3, (4, 1, 1)), torch.cdist(x, x + 1), F.max_pool1d(x, 2)),
    ]
