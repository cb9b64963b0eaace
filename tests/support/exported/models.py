"""A model of each kind that `torch.export` takes, with calls at the exported sizes and others.

This needs only torch and NumPy, so that any build of PyTorch can write the files.
"""

import collections
import copy
import dataclasses
import functools
import io
import warnings
from collections.abc import Callable

import torch
from torch import nn, ones, randn, tensor
from torch.export import Dim
from torch.nn import functional as F
from torch.utils import _pytree

Pair = collections.namedtuple("Pair", "first second")
_pytree._register_namedtuple(Pair, serialized_type_name="models.Pair")


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    loss: torch.Tensor | None = None
    hidden: tuple = ()


torch.export.register_dataclass(Output, serialized_type_name="models.Output")


@dataclasses.dataclass
class Case:
    """The first call is the example. A call is its arguments, and last, perhaps `Keywords`."""

    module: nn.Module
    calls: list
    sizes: object = None


class Keywords(dict):
    pass


CASES: dict[str, Callable[[], Case]] = {}


def case(make):
    CASES[make.__name__] = make
    return make


def module_of(function, **members):
    """`function` is its `forward`."""
    module = type("Model", (nn.Module,), {"forward": function})()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def split(call):
    if call and isinstance(call[-1], Keywords):
        return tuple(call[:-1]), dict(call[-1])
    return tuple(call), {}


def export(case, decomposed=False, **options):
    args, keywords = split(copy.deepcopy(case.calls[0]))
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(
            copy.deepcopy(case.module), args, keywords, dynamic_shapes=case.sizes, **options
        )
        return program.run_decompositions() if decomposed else program


def written(program, **options):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.export.save(program, file, **options)
    return file.getvalue()


def made(name):
    torch.manual_seed(0)
    return CASES[name]()


@functools.cache
def file_of(name, decomposed=False):
    return written(export(made(name), decomposed))


def plain(value):
    """With arrays for tensors, and tuples for named tuples and dataclasses."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone().numpy()
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return plain(tuple(sorted(fields, key=lambda each: each is None)))
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value


def eager_answers(case):
    """For each call in turn: its arguments; and the result, the arguments and the state after it."""
    module, answers = copy.deepcopy(case.module), []
    for call in copy.deepcopy(case.calls):
        args, keywords = split(call)
        before = plain((args, keywords))
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            result = module(*args, **keywords)
        answers.append((before, plain((result, (args, keywords), module.state_dict()))))
    return answers


@case
def layers():
    model = nn.Sequential(
        *(nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(), nn.Linear(12, 4), nn.LayerNorm(4), nn.Softmax(-1)),
    )
    calls = [[randn(n, 2, 4, 4)] for n in (2, 5, 1)]
    return Case(model.eval(), calls, [{0: Dim("batch", max=64)}])


@case
def attention():
    def forward(self, tokens):
        x = self.embedding(tokens) + self.positions[: tokens.shape[1]]
        mask = ones(tokens.shape[1], tokens.shape[1], dtype=torch.bool).triu(1)
        return self.head(self.layer(x, src_mask=mask)) / tokens.shape[1] ** 0.5

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = module_of(forward, embedding=nn.Embedding(9, 8), layer=layer, head=nn.Linear(8, 9))
    model.head.weight = model.embedding.weight
    model.register_buffer("positions", randn(20, 8))
    calls = [[torch.randint(9, shape)] for shape in ((2, 5), (3, 7), (4, 2))]
    return Case(model.eval(), calls, [{0: Dim("batch", max=50), 1: Dim("length", max=19)}])


@case
def recurrent():
    def forward(self, x, state):
        y, (h, c) = self.lstm(x, state)
        return self.gru(y)[0], (h, c)

    model = module_of(forward, lstm=nn.LSTM(3, 4), gru=nn.GRU(4, 2))
    return Case(model, [[randn(3, 2, 3), (randn(1, 2, 4), randn(1, 2, 4))] for _ in range(2)])


@case
def kinds_of_weight():
    def forward(self, x):
        y = self.encode(x) @ self.turned + self.row * self.scratch + self.plain
        return self.decode(y) + tensor([1.0, 2.0, 3.0]), self.flags & (x > 0), self.empty.sum()

    model = module_of(forward, encode=nn.Linear(3, 3), decode=nn.Linear(3, 3), plain=randn(3))
    model.unused = nn.Linear(1, 1)
    model.decode.weight = model.encode.weight
    model.turned = nn.Parameter(randn(3, 3).t())
    model.register_buffer("table", randn(4, 3))
    model.register_buffer("row", model.table[2])
    model.register_buffer("scratch", randn(3), persistent=False)
    model.register_buffer("flags", tensor([True, False, True]))
    model.register_buffer("empty", randn(0, 2))
    return Case(model, [[randn(2, 3)], [randn(2, 3)]])


@case
def related_sizes():
    def forward(self, x, y, z):
        return x[::2] + y[1:], z * x[: z.shape[0], None]

    half = Dim("half", min=3, max=20)
    calls = [[randn(2 * n), randn(n + 1), randn(n, 2)] for n in (4, 3, 20)]
    return Case(module_of(forward), calls, [{0: 2 * half}, {0: half + 1}, {0: half}])


@case
def arithmetic_on_sizes():
    def forward(self, x):
        rows, columns = x.shape
        scaled = x.reshape(rows * columns) * (rows / columns) + rows % 3 - columns**2
        padded = F.pad(x, (0, torch.sym_max(rows, columns) // 2))
        return scaled, padded, torch.arange(rows - 1) * -columns, rows + columns

    calls = [[randn(shape)] for shape in ((6, 4), (3, 7), (5, 5))]
    return Case(module_of(forward), calls, [{0: Dim.AUTO, 1: Dim.AUTO}])


@case
def guarded():
    def forward(self, x, more):
        if x.shape[0] % 2 == 0 and more["items"][0].shape[0] * x.shape[0] < 100:
            return x.reshape(2, -1) + more["items"][0].sum()
        return x

    calls = [[randn(n), {"items": [randn(m)]}] for n, m in ((4, 3), (8, 5))]
    return Case(module_of(forward), calls, [{0: Dim.AUTO}, {"items": [{0: Dim.AUTO}]}])


@case
def int_argument():
    def forward(self, x, count):
        return x.repeat(count) + count

    return Case(module_of(forward), [[randn(2), 3], [randn(2), 5]], [None, Dim.DYNAMIC])


@case
def sizes_from_data():
    def forward(self, x, count):
        n = count.item()
        torch._check(n >= 2)
        torch._check(n <= 9)
        return ones(n), x[x > 0] * x.max().item(), x.relu().nonzero(), n + 1

    calls = [[randn(size), tensor(n)] for size, n in ((5, 3), (8, 9), (3, 2))]
    return Case(module_of(forward), calls, [{0: Dim("size")}, None])


@case
def branches():
    def forward(self, x, y):
        def positive(x):
            return torch.cond(x.shape[0] > 4, lambda: self.linear(x), lambda: x * y, ()), x.sin()

        return torch.cond(x.sum() > 0, positive, lambda x: (x - y, x.cos() * x.shape[0]), (x,))

    calls = [[sign * randn(n, 2).abs(), randn(2)] for n in (3, 6) for sign in (1, -1)]
    return Case(module_of(forward, linear=nn.Linear(2, 2)), calls, [{0: Dim("rows")}, None])


@case
def while_loop():
    from torch._higher_order_ops.while_loop import while_loop

    def forward(self, x, limit):
        def step(i, x):
            return i + 1, self.linear(x).tanh()

        return while_loop(lambda i, x: i < limit, step, (torch.zeros_like(limit), x))

    calls = [[randn(n, 2), tensor(limit)] for n, limit in ((3, 2), (4, 0), (2, 7))]
    return Case(module_of(forward, linear=nn.Linear(2, 2)), calls, [{0: Dim("rows")}, None])


@case
def scan():
    from torch._higher_order_ops.scan import scan

    def forward(self, xs, state):
        def step(state, x):
            new = (state * self.decay + x).tanh()
            return new, (new * 2, x.sum())

        return scan(step, state, xs, reverse=True)

    calls = [[randn(n, 2), randn(2)] for n in (3, 6)]
    model = module_of(forward, decay=nn.Parameter(randn(2)))
    return Case(model, calls, [{0: Dim("steps", min=2)}, None])


@case
def associative_scan():
    from torch._higher_order_ops.associative_scan import associative_scan_op

    def forward(self, a, b):
        # `associative_scan` itself records this operator only for tensors on a GPU.
        def combine(a1, b1, a2, b2):
            return [a1 * a2, b1 * a2 + b2]

        return tuple(associative_scan_op(combine, [a, b], ()))

    return Case(module_of(forward), [[randn(5, 2), randn(5, 2)]])


@case
def map_of_rows():
    from functorch.experimental.control_flow import map as map_rows

    def forward(self, xs, y):
        return map_rows(lambda x, y: (x @ y, x.max()), xs, y)

    # PyTorch 2.9 fixes the number of rows.
    rows = (3, 5) if torch.__version__ >= "2.13" else (3, 3)
    calls = [[randn(n, 2), randn(2, m)] for n, m in zip(rows, (4, 6))]
    return Case(module_of(forward), calls, [{0: Dim.AUTO}, {1: Dim("columns")}])


@case
def mutations():
    def forward(self, x, cache):
        self.count += 1
        self.mean = 0.5 * self.mean + x.mean(0)
        x.mul_(2)
        cache[0][1:] = x[0, 1:]
        return self.norm(x) * self.count + self.mean

    model = module_of(forward, norm=nn.BatchNorm1d(3))
    model.register_buffer("count", tensor(0))
    model.register_buffer("mean", torch.zeros(3))
    calls = [[randn(n, 3), [randn(3)]] for n in (4, 6, 4)]
    return Case(model, calls, [{0: Dim("rows", min=2)}, [None]])


@case
def nests():
    def forward(self, x, table, scale, *rest, bias, mode, mask, **more):
        y = x * scale + table["shift"] - table["list"][1] * table["factor"] + rest[0].first
        output = Output(y + bias, hidden=(rest[1], more["extra"] * len(mode)))
        return {"output": output, "list": [Pair(y, 2), None], "text": mode}, (), 1.5, [y, -y]

    def call():
        table = {"shift": randn(2), "list": [randn(1), randn(2)], "factor": 0.5}
        keywords = Keywords(mode="fast", bias=randn(2), mask=None, extra=randn(3))
        return [randn(2), table, 3, Pair(randn(2), randn(1)), randn(4), keywords]

    return Case(module_of(forward), [call(), call()])


@case
def modes():
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            low = self.linear(x)
            with torch.autocast("cpu", enabled=False):
                exact = self.linear(x)
        with torch.no_grad():
            frozen = self.linear(exact)
        return low.float(), low.dtype == torch.bfloat16, exact, frozen

    model = module_of(forward, linear=nn.Linear(2, 2, bias=False))
    # No product rounds twice, so the order of a sum makes no difference.
    model.linear.weight = nn.Parameter(tensor([[1.01, 0], [0, -3.003]]))
    return Case(model, [[randn(n, 2)] for n in (3, 4)], [{0: Dim("rows")}])


@case
def numbers_as_operands():
    def forward(self, x, flags, small):
        return (
            *(x.masked_fill(flags, float("-inf")), x * True, 2 - x, 2**x, x % 2, x * 1j),
            *(flags + True, flags * 2.5, flags ^ True, flags == False),  # noqa: E712
            *(torch.where(flags, 1, 0), torch.where(flags, x, 0.0), torch.full_like(flags, True)),
            *(small + 1, small // 2, small / 2, small.clamp(max=1), torch.full((2,), False)),
            *(x + float("nan"), torch.div(small, 2, rounding_mode="floor")),
        )

    return Case(module_of(forward), [[randn(3), randn(3) > 0, tensor([1, 2, 3], dtype=torch.int8)]])


@case
def several_results():
    def forward(self, x):
        values, indices = x.topk(2)
        first, _, last = x.chunk(3, 1)
        picked = x[:, indices[0]], x[None, ..., 1::2]
        return values, x.max(0)[1], torch.cat([last, first]), x.unbind(1)[4], picked

    return Case(module_of(forward), [[randn(n, 6)] for n in (3, 2)], [{0: Dim("rows")}])
