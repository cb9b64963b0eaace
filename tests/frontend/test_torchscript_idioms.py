"""What `torch.jit.script` compiles, and old spellings of PyTorch, beside eager PyTorch."""

import contextlib
import copy
import dataclasses
import difflib
import functools
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any, Optional

import numpy as np
import pytest
import torch
from support.against_eager import archive_of, cases, check_answers, sample
from torch import Tensor, nn
from torch.autograd import Variable
from torch.jit.annotations import BroadcastingList2

import relight

CASES = []
case = cases(CASES)


@case
def a_bound_named_to(x):
    return x.clone().uniform_(2.0, 2.0), x.clone().random_(3, to=4), torch.can_cast(x.dtype, to=int)


def is_shaped(x, sizes: list[int], maybe: list[int] | None):
    return sizes == x.shape, x.size() != sizes, sizes[1:] == x.shape[1:], maybe == x.shape


@case
def shapes_declared_as_lists(x):
    seen: list[list[int]] = []
    seen.append(x.shape)
    found = x.shape in seen, x[0].shape in seen, x[:1].flatten()[:1].shape == [1]
    return is_shaped(x, x.shape, x.shape), is_shaped(x, x[0].shape, None), found


def with_a_unit(x, sizes: list[int]):
    return x.view((1,) + sizes)  # noqa: RUF005


@case
class HasADefaultShape(nn.Module):
    def forward(self, x, sizes: list[int] | None = None):
        if sizes is None:
            sizes = x.size()
        return sizes == x.shape, with_a_unit(x, x.shape)


@case
class HasDefaultPieces(nn.Module):
    def forward(self, x, pieces: list[Tensor] | None = None):
        if pieces is None:
            pieces = x.split(1)
        return torch.cat(pieces), len(pieces), [piece + 1 for piece in pieces]


@case
def a_list_that_was_never_a_shape(x):
    return x.shape == list(x.shape)


@case
class KeepsItsLastShape(nn.Module):
    def __init__(self):
        super().__init__()
        self.shape, self.rows, self.changes = [0], [torch.ones(1)], 0

    def forward(self, x):
        for _ in range(3):
            if self.shape != x.size():
                self.shape, self.rows = x.size(), x.unbind(0)
                self.changes += 1
        return self.changes, self.rows[1]


@case
def tensors_annotated_as_numbers(x):
    count: int = (x > 0).sum()
    return count + 1, torch.jit.annotate(float, x.sum())


@case
def the_state_of_tracing_and_cudnn(x):
    return torch._C._get_tracing_state() is None, torch.backends.cudnn.is_acceptable(x)


@case
def scaling_by_powers_of_two(x):
    return math.ldexp(1.5, x.dim()), math.ldexp(1, -x.dim() << 40)


def doubled_in_python(x):
    return eval("x * 2")


def doubled_in_script(x):
    return x * 2


doubled_in_python.__prepare_scriptable__ = lambda: doubled_in_script
case(doubled_in_python)


@case
def calls_a_prepared_function(x):
    return doubled_in_python(x)


def is_at_least(version, least):
    return version >= "2.9" and not version < (1, 100) and least in version


@case
def the_version_of_torch(x):
    if torch.__version__ < "1.10":
        return x.no_such_method()
    major, minor = torch.__version__.split(".")[:2]
    text = f"{torch.__version__}" + torch.__version__[:1] + str(torch.__version__)
    flags = is_at_least(torch.__version__, "."), torch.version.hip is None, torch.__version__ < "9"
    return x * int(major) + int(minor) + len(text), flags


def as_tensor(x: Tensor | np.ndarray, other: Any):
    if isinstance(x, np.ndarray) or isinstance(other, (np.ndarray, list)):
        return torch.from_numpy(x)
    return x + 1


def test_a_tensor_is_no_array():
    x = sample(2)
    assert torch.equal(relight.script(as_tensor)(x, x), x + 1)


@case
def questions_about_tensors_and_torch(x):
    return (
        [hasattr(x, "__len__"), hasattr(x, "numpy"), hasattr(x, "linear")],
        [hasattr(x.shape, "numel"), hasattr(x.dtype, "itemsize"), hasattr(range(2), "start")],
        [hasattr(torch, "relu"), hasattr(torch, "absent"), hasattr(nn.functional, "absent")],
        [isinstance(x, Iterable), isinstance(x, Sequence)],
    )


@case
class QuestionsAboutModules(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.ReLU(), nn.Tanh())

    def forward(self, x):
        rest, first = self.layers[1:], next(self.parameters(), None)
        is_stack = callable(rest) and isinstance(rest, nn.Sequential)
        return is_stack, first is None, hasattr(self, "__name__")


@case
def a_shape_that_is_kept_in_a_tuple(x):
    y = x.clone()
    shapes = y.shape, x.shape
    y.unsqueeze_(0)
    return shapes[0][0]


@case
def numbers_on_the_left(x):
    whole = (x.abs() + 1).long()
    return torch.mul(2, x), torch.sub(1, x, alpha=2), torch.div(3, whole), 1 << whole


@case
def as_tensor_of_what_may_be_a_tensor(x):
    y = x.clone()
    torch.as_tensor(y if len(x) > 2 else 1.0).add_(1)
    torch.as_tensor(data=y).add_(1)
    return y


@case
def a_with_block_that_always_raises(x):
    if len(x) > 5:
        with torch.no_grad():
            raise ValueError("too long")
    return x


@case
def a_gradient_that_is_not_there(x):
    return x.grad is None, len([each.grad for each in [x] if each.grad is not None])


SCALED = functools.partial(lambda x, by: x * by, by=2)


@case
def a_partials_keyword_given_again(x):
    return SCALED(x, **dict.fromkeys(["by"][: len(x) - 2], 3))


@case
def annotated_locals_bound_again(x):
    parts: list[Tensor] = [x, x]
    parts = torch.cat(parts)
    count: int = 2
    count = x * count
    return parts, count


@case
def what_relight_lacks_on_other_branches(x, generator: torch.Generator | None = None):
    if x.is_mkldnn or x.layout == torch.sparse_bsr:
        return x.to_mkldnn()
    if x.dim() == 3:
        return torch.nested.to_padded_tensor(x, 0.0)
    if x.dim() == 4:
        return x.to(torch.float8_e4m3fn) + x.type(torch.cuda.FloatTensor)
    if x.dim() == 5:
        return torch.ops.aten._cudnn_rnn_flatten_weight([x], 1, 1, 1, 1, 1, 1, True, True)
    if x.is_cuda:
        torch.cuda.current_stream().wait_stream(torch.cuda.Stream())
    return x + 0 * torch.rand(1, generator=generator)


@case
def old_constructors(x):
    data = torch.FloatTensor([1, 2]), torch.LongTensor([[1], [2]]), torch.Tensor((1, 2))
    sized = torch.DoubleTensor(2, 3), torch.BoolTensor(x.shape), x.new(*x.shape), torch.Tensor()
    return data, [each.zero_() for each in sized], x.long().new([3]), Variable(torch.Tensor(x))


@case
def old_classes(x):
    converted = x.type(torch.LongTensor), x.type("torch.DoubleTensor"), x.int().type(x.type())
    return converted, x.type(), isinstance(x, torch.FloatTensor), isinstance(x, torch.LongTensor)


@case
class AssignedData(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total.data = self.total + x[0]
        x.data += self.total
        return x


def masked(x, mask: Tensor | None, power: int | None):
    if mask != None:  # noqa: E711
        x = x * mask
    return x if None == power else x**power  # noqa: E711, SIM300


@case
def comparisons_with_none(x):
    is_long = len(x) > 2
    return masked(x, x if is_long else None, None if is_long else 2), x == None  # noqa: E711


@dataclasses.dataclass
class Options:
    scale: float


@case
def an_object_compared_with_none(x):
    options = Options(2.0) if len(x) > 2 else None
    return x * options.scale if options != None else x  # noqa: E711


@case
def unrelated_tuples_unpacked(x):
    rows, label = ([x, x], 1) if len(x) > 2 else ([x], "one")
    return torch.cat([row + 1 for row in rows]), str(label)


def doubled(count: int) -> int:
    return count * 2


@case
def a_tensor_for_a_number(x):
    return x[:, : doubled(torch.tensor(1))]


def pooled(x, size: BroadcastingList2[int], step: Optional[BroadcastingList2[int]] = None):  # noqa: UP045
    return torch.max_pool2d(x[None], size, size if step is None else step)


@case
def broadcasting_lists(x):
    return pooled(x, 2), pooled(x, (1, 2), 1)


@case
def outputs_and_python_dtypes(x):
    top, place, length = torch.empty(0), torch.empty(0, dtype=int), torch.empty(0)
    torch.max(x, 1, out=(top, place))
    torch.norm(x, dim=0, out=length)
    mixed = torch.tensor([[1, 0], [len(x), 0.5]])
    return top, place, length, torch.add(x, x, out=None).to(float), mixed, x.nbytes


@torch.compiler.disable
def left_to_eager(x):
    return x + 1


@case
def hints_for_other_tools(x):
    torch._assert_async(x.abs().sum(), "all zero")
    torch._check(x.dim() == 2, lambda: "no matrix")
    with torch.profiler.record_function("step"), contextlib.nullcontext(2) as two:
        return left_to_eager(x) * two


class ShapeError(ValueError):
    def __init__(self, expected: list[str]):
        super().__init__(expected)
        logging.getLogger(__name__).error("a wrong shape")


@case
def errors_that_torchscript_never_makes(x):
    if x.dim() != 2:
        raise ShapeError([2])
    if x.size(1) != 4:
        raise TypeError(f"a {type(x)} on {[x.device]}")
    try:
        return x[1]
    except IndexError as error:
        raise ValueError(f"only {len(x)} rows") from error


def checking(function):
    def wrapper(*args: Any, **kwargs: Any):
        if "count" in kwargs and kwargs["count"] is None:
            raise ValueError("no count")
        return function(*args, **kwargs)

    return wrapper


@checking
def repeated(x, scale: Tensor | None = None, count: int | None = None):
    return x.repeat(count or 1, 1) * (1 if scale is None else scale.numel())


@case
def keywords_that_a_wrapper_reads(x):
    return repeated(x, scale=x, count=2)


class Overloaded(nn.Module):
    @torch._jit_internal._overload_method
    def forward(self, x: list[Tensor]) -> Tensor:
        pass

    @torch._jit_internal._overload_method
    def forward(self, x: Tensor) -> Tensor:  # noqa: F811
        pass

    def forward(self, x: Tensor) -> Tensor:  # noqa: F811
        return x if isinstance(x, Tensor) else torch.cat(x)


@case
class Generated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.fx.symbolic_trace(nn.Linear(4, 4))
        self.second = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4), nn.ReLU()))
        self.third = copy.deepcopy(self.second)
        self.third.register_forward_hook(lambda module, args, output: -output)
        self.join = Overloaded()
        self.from_text = torch.jit.CompilationUnit("def f(x):\n    return x + 1\n").f

    def forward(self, x):
        return self.join([self.third(self.second(self.first(x))), self.join(self.from_text(x))])


@pytest.mark.parametrize("case", CASES)
def test_answers(case):
    check_answers(case)


@torch.jit.script_if_tracing
def described(x, device):
    # type: (Tensor, Device) -> str
    return f"{len(x)} rows on {[device]}"


def test_a_function_that_torch_has_wrapped():
    scripted, args = relight.script(described), (sample(), torch.device("cpu"))
    assert scripted(*args) == torch.jit.load(archive_of(scripted))(*args) == described(*args)


def test_a_wrapper_of_a_script_is_not_skipped():
    @functools.wraps(torch.jit.script(doubled), assigned=())
    def negated(count: int):
        return -doubled(count)

    def caller(count: int):
        return negated(count)

    assert relight.script(negated)(2) == relight.script(caller)(2) == -4


def test_a_wrapper_waits_for_its_arguments():
    torch.testing.assert_close(relight.script(repeated)(sample(), count=2), sample().repeat(2, 1))


def test_sizes_may_be_changed_like_lists():
    def regrouped(x):
        sizes = x.size()
        sizes[-1] = 2
        sizes.append(2)
        leading = x.shape[:1]
        leading.insert(0, 4)
        rows = x.unbind()
        del rows[0]
        return x.view(sizes), x.view(leading), torch.stack(rows)

    scripted, expected = relight.script(regrouped), torch.jit.script(regrouped)(sample())
    torch.testing.assert_close(scripted(sample()), expected)
    torch.testing.assert_close(torch.jit.load(archive_of(scripted))(sample()), expected)


def test_what_relight_lacks_raises_where_it_is_reached():
    scripted, cube = relight.script(what_relight_lacks_on_other_branches), torch.ones(1, 1, 1)
    with pytest.raises(NotImplementedError, match=r"(?s)to_padded_tensor.*return torch\.nested"):
        scripted(cube)
    with pytest.raises(torch.jit.Error, match=r"does not support .*to_padded_tensor"):
        torch.jit.load(archive_of(scripted))(cube)


def test_what_every_path_needs_is_refused_at_once():
    def converted(x):
        assert x.dim() == 2
        return x.to_mkldnn()

    with pytest.raises(relight.CompileError, match=r"`Tensor\.to_mkldnn`"):
        relight.script(converted)


def test_a_name_that_pytorch_lacks_too_is_refused_on_any_branch():
    def misspelled(x):
        return torch.sofmax(x, 0) if x.dim() > 2 else x

    with pytest.raises(relight.CompileError, match="did you mean `softmax`"):
        relight.script(misspelled)


def test_a_module_with_its_own_call():
    class Summary(nn.Module):
        def forward(self, x, index: Tensor | None = None, size: int | None = None, extra: int = 1):
            return (
                [x[index].sum(0) * size + extra] if index is not None and size is not None else []
            )

        def __call__(self, x, index=None, size=None, **others) -> Tensor:
            if index is not None and size is None:
                size = len(index)
            try:
                return super().__call__(x, index, size, **others)
            except IndexError as error:
                if index is not None and size > 2:
                    raise ValueError("too many") from error
                raise

    args = sample(), torch.tensor([0, 1])
    torch.testing.assert_close(relight.script(Summary())(*args, extra=2), Summary()(*args, extra=2))


def test_what_cannot_be_saved_inside_a_library_is_shown_at_the_users_call():
    def restored(lines: list[str]):
        return list(difflib.restore(lines, 1))

    with pytest.raises(relight.SaveError, match=r"test_torchscript_idioms.py:\d+: .*leads to"):
        relight.script(restored).save_to_buffer()


def logged(x):
    logging.getLogger("model").info("called")
    return x


def vectorised(x):
    return torch.vmap(torch.sin)(x)


@pytest.mark.parametrize(
    ("function", "construct"), [(logged, "logging.getLogger"), (vectorised, "vmap")]
)
def test_an_error_inside_a_library_is_shown_at_the_users_call(function, construct):
    with pytest.raises(relight.CompileError) as caught:
        relight.script(function)(sample())
    heading = str(caught.value).splitlines()[0]
    assert heading.startswith(f"{__file__}:{function.__code__.co_firstlineno + 1}:")
    assert construct in heading


def rows_of(table: dict[str, Tensor]) -> list[Tensor]:
    return table.values()


def views_and_tuples_as_lists(x):
    table = {"a": x, "b": x + 1}
    joined = torch.cat(x.chunk(2) + [x]), torch.cat(table.values()), torch.cat(rows_of(table))  # noqa: RUF005
    return joined, len(table.keys()[1]), table.items()[1][1]


def test_what_only_torchscript_takes_for_a_list():
    expected = torch.jit.script(views_and_tuples_as_lists)(sample())
    scripted = relight.script(views_and_tuples_as_lists, engine="python")
    torch.testing.assert_close(scripted(sample()), expected)


class HasShape(nn.Module):
    def forward(self, x, sizes: list[int]):
        return sizes == x.shape


def test_a_shape_from_python_equals_a_shape():
    assert relight.script(HasShape(), engine="python")(sample(), sample().shape) is True
