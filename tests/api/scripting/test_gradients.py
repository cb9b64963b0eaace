"""Asking for gradients: in archives, in Python source and through `relight.grad`."""

import gc

import numpy as np
import pytest
import torch
from support.against_cpython import define
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback
from support.values import floats, to_numpy, to_torch

import relight
from relight.tensor.gradients.graph import UNRECORDED, Node

engines = pytest.mark.parametrize("engine", ENGINES)


def source_of(body, parameters="x: Tensor"):
    return f"def f({parameters}):\n" + "".join(
        f"    {line}\n" for line in body.strip().splitlines()
    )


def eager(source, *args):
    return to_numpy(define(source)["f"](*to_torch(args)))


# Each means the same in an archive and in source.
PROGRAMS = {
    "backward accumulates": """
x.requires_grad_()
y = (x * x).sum()
y.backward(retain_graph=True)
held = x.grad
y.backward()
(x * 3).backward(x.detach())
return held, x.grad""",
    "a retained gradient": """
y = x.requires_grad_() * 2
y.retain_grad()
(y * y).sum().backward()
return y.grad, x.grad, x.is_leaf, y.is_leaf""",
    "several outputs with seeds": """
x.requires_grad_()
seeds: List[Optional[Tensor]] = [x.detach() + 1, None]
return list(torch.autograd.grad([x.sin(), x.sum()], [x], seeds))""",
    "an unused input": """
x.requires_grad_()
other = torch.tensor([1.0, 2.0], requires_grad=True)
return list(torch.autograd.grad([x.floor().sum()], [x, other], allow_unused=True))""",
    "by a view, its base and a result": """
base = x.requires_grad_() * 2
row = base[1]
out = (row * row).sum() + base.sum() + row[1:].sum()
return list(torch.autograd.grad([out], [row, base, x]))""",
    "by a tensor that a write made tracked": """
whole = torch.zeros(2, 3)
flat = whole.view(-1)
x.requires_grad_()
whole[1] = x[0]
return list(torch.autograd.grad([(flat * flat).sum() + whole.sum()], [whole, x]))""",
    "by a slice of an argument": """
part = x[:, ::2].requires_grad_()
return list(torch.autograd.grad([(part[1] * part.t()[0]).sum() + x.sum()], [part])), x.requires_grad""",
    "detached before the first gradient": """
whole = x * 1
apart = whole.detach()[0]
whole.mul_(x.requires_grad_())
return apart.requires_grad, list(torch.autograd.grad([(apart + whole).sum()], [x]))""",
    "modes": """
x.requires_grad_()
with torch.no_grad():
    x[1] += 1
    constant, row = x * 2, x[0]
out = (x * constant + row).sum()
return constant.requires_grad, list(torch.autograd.grad([out], [x]))""",
    "switched off and on": """
first = (x.requires_grad_() * 2).sum()
between = x.requires_grad_(False) * 3
second = (x.requires_grad_() * between).sum()
return list(torch.autograd.grad([first + second], [x]))""",
    "detached in place": """
y = x.requires_grad_() * 2
y.detach_()
return y.requires_grad, list(torch.autograd.grad([(x * y).sum()], [x]))""",
    "a flat slope has a second derivative": """
first = torch.autograd.grad([x.requires_grad_().relu().sum()], [x], create_graph=True)[0]
assert first is not None
return list(torch.autograd.grad([first.sum()], [x]))""",
    "numbers taken out carry none": """
x.requires_grad_()
out = x.sum() * float(x[0, 0]) if bool(x[0, 1] > -100) else x.sum()
return list(torch.autograd.grad([out], [x]))""",
    "descent": """
w = torch.zeros(3).requires_grad_()
for _ in range(3):
    ((x @ w - 1) ** 2).sum().backward()
    with torch.no_grad():
        w.sub_(0.01 * w.grad)
        w.grad.zero_()
return w""",
}


@engines
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, engine):
    source = source_of(PROGRAMS[name])
    for program in (load(source, engine), relight.script(define(source)["f"], engine=engine)):
        for x in (floats(2, 3), floats(2, 3)):
            expected = eager(source, x)
            if engine == "native":
                assert program.explain(x).steps
            assert_same(program(x), expected)


@engines
@pytest.mark.parametrize(
    "body",
    [
        "(g,) = torch.autograd.grad((x.requires_grad_() ** 3).sum(), x)\nreturn g * 2",
        "x.requires_grad = True\nreturn torch.autograd.grad(x * x, (x,), grad_outputs=x + 1)",
        "w = torch.ones(3, requires_grad=True)\nv = x.new_zeros(1, requires_grad=x.dim() == 2)\n"
        "return torch.cat(torch.autograd.grad((x * w * v).sum(), [w, v]))",
        "w = torch.ones_like(x, requires_grad=True)\n"
        "a, b = torch.autograd.grad(w.sum(), (w, x.requires_grad_()), allow_unused=True)\n"
        "return a + 1, b",
        "w = torch.tensor(2.0, requires_grad=True)\n"
        "return torch.autograd.grad(w * w, [w, x.requires_grad_()], materialize_grads=True)",
        "before = x.requires_grad_(requires_grad=True).grad\nx.sum().backward()\nx.grad = None\n"
        "torch.autograd.backward([x.exp().sum()])\nreturn before, x.grad",
        "x.requires_grad_()\nwith torch.no_grad():\n    with torch.enable_grad():\n        y = x * x\n"
        "    return torch.autograd.grad(y, x, torch.ones_like(y))",
    ],
)
def test_eager_spellings(body, engine):
    source, x = source_of(body), floats(2, 3)
    expected = eager(source, x)
    assert_same(relight.script(define(source)["f"], engine=engine)(x), expected)


@engines
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("torch.autograd.grad([x.sum()], [x])", "output 0 of the gradient does not require grad"),
        ("torch.autograd.grad([x.requires_grad_().sum()], [x.detach()])", "input 0 .* not require"),
        ("torch.autograd.grad([x.requires_grad_().sum()], [x * 2])", "allow_unused"),
        ("x.requires_grad_().exp().backward()", "no scalar"),
        ("x.requires_grad_().exp().backward(x[0])", "its gradient has shape"),
        ("y = x.requires_grad_().exp().sum()\ny.backward()\ny.backward()", "retain_graph"),
        ("x.requires_grad_()[0].add_(1)", "leaf"),
        ("(x.requires_grad_() * 2).requires_grad_(False)", "only a leaf"),
        ("x.long().requires_grad_()", "floating"),
    ],
)
def test_what_pytorch_rejects(body, message, engine):
    *lines, last = body.splitlines()
    source = source_of("\n".join([*lines, f"return {last}"]))
    with pytest.raises(RuntimeError):
        eager(source, floats(2, 3))
    with pytest.raises(relight.ExecutionError, match=message):
        load(source, engine)(floats(2, 3))


@engines
@pytest.mark.parametrize(
    "out",
    [
        "aten.linalg_qr(x)[1]",
        "torch.ctc_loss(x[:, None], torch.tensor([[1]]), [2], [1])",
        "x[0].expand(2, 3).detach().requires_grad_()",
    ],
)
def test_a_gradient_that_relight_lacks_is_refused(out, engine):
    by = "out" if "expand" in out else "x"
    body = f"x.requires_grad_()\nout = {out}\nreturn torch.autograd.grad([out.reshape(-1)[:1].sum() + out[None, ...].sum() + x.sum()], [{by}])"
    with pytest.raises(NotImplementedError, match="gradient"):
        load(source_of(body), engine)(floats(2, 3))


@engines
def test_a_gradient_by_an_expanded_tensor_is_right_or_refused(engine):
    start = "wide = x.requires_grad_().expand(2, 3)\nweights = torch.arange(6.0).view(2, 3)\n"
    direct, flipped = (
        source_of(f"{start}return list(torch.autograd.grad([({use} * weights).sum()], [wide]))")
        for use in ("wide", "wide.flip([0])")
    )
    x = floats(3)
    assert_same(load(direct, engine)(x), eager(direct, x))
    with pytest.raises(NotImplementedError, match="overlap"):
        load(flipped, engine)(x)


@engines
def test_an_overwritten_value_is_used_as_it_was(engine):
    """PyTorch raises here."""
    body = "y = x.requires_grad_().exp()\nout = (y * y).sum()\ny.zero_()\nout.backward()\nreturn x.grad"
    x = floats(3)
    assert_same(load(source_of(body), engine)(x), 2 * np.exp(2 * x))


@engines
def test_python_code_is_not_given_a_tracked_tensor(engine):
    names = define(
        "@relight.ignore\ndef g(x: Tensor) -> Tensor:\n    return x * 2\n"
        + source_of("return g(x.requires_grad_())"),
        relight=relight,
    )
    with pytest.raises(NotImplementedError, match="requires grad"):
        relight.script(names["f"], engine=engine)(floats(3))


class Marker(torch.nn.Module):
    def forward(self, x):
        return x.requires_grad_().sin()


class Driven(torch.nn.Module):
    """Has no plan of its own, so the Python engine drives its callees and its loop."""

    def __init__(self):
        super().__init__()
        self.marker, self.layer = Marker(), torch.nn.Linear(3, 3)

    def forward(self, x):
        out = self.layer(x) + torch.rand(1) * 0
        out = out + self.layer(self.marker(x))
        total = torch.zeros(())
        for i in range(3):
            total += out[0, i] * x[1, i]
        return torch.autograd.grad([total], [x])


def test_callees_and_loops_lose_no_gradient():
    model = Driven()
    module = load(model, "native")
    module.marker(floats(2, 3))
    for _ in range(3):
        x = floats(2, 3)
        assert_same(module(x), list(to_numpy(model(to_torch(x)))))


@engines
def test_scalar_code_loses_no_gradient(engine):
    source = """
def power(x: Tensor) -> Tensor:
    total = torch.tensor(0.0)
    for i in range(200):
        total = total + x.requires_grad_() * x
    return total
""" + source_of("noise = torch.rand(1)\nreturn torch.autograd.grad([power(x)], [x])[0]")
    assert relight.script(define(source)["f"], engine=engine)(np.array(3, np.float32)) == 1200


@engines
def test_one_array_given_twice_is_one_tensor(engine):
    body = "x.requires_grad_()\nreturn torch.autograd.grad([(x * y).sum()], [x])[0]"
    module, x, y = load(source_of(body, "x: Tensor, y: Tensor"), engine), floats(3), floats(3)
    assert_same(module(x, y), y)
    assert_same(module(x, x), 2 * x)


@engines
def test_a_gradient_passes_through_a_fork_and_a_long_loop(engine):
    source = """
def steps(x: Tensor) -> Tensor:
    for _ in range(5000):
        x = x[:] + 1
    return x * x
""" + source_of("return torch.autograd.grad(torch.jit.fork(steps, x.requires_grad_()).wait(), x)")
    x = np.array([2.0])
    assert_same(relight.script(define(source)["f"], engine=engine)(x), (2 * (x + 5000),))


def test_freezing_keeps_tensors_apart():
    class Twice(torch.nn.Module):
        def forward(self, x):
            w = torch.tensor([1.0, 2.0], requires_grad=True)
            y = w * x
            a, b = y * 2, y * 2
            return torch.autograd.grad([a.sum() + 3 * b.sum()], [a, w]), w.requires_grad

    x = floats(2)
    gradients, flag = to_numpy(Twice()(to_torch(x)))
    assert_same(relight.freeze(load(Twice()).eval())(x), (list(gradients), flag))


@engines
def test_no_graph_outlives_a_call(engine):
    class Keeper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.last = torch.zeros(2)

        def forward(self, x):
            was_tracked = self.last.requires_grad
            self.last = x.requires_grad_().exp()
            return was_tracked

    module = load(Keeper(), engine)
    module.warmup(floats(2))
    gc.collect()
    assert [module(floats(2)) for _ in range(3)] == [False, True, True]
    assert [each for each in gc.get_objects() if Node in type(each).__mro__] == [UNRECORDED]


class Energy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(3, 8), torch.nn.SiLU(), torch.nn.Linear(8, 1)
        self.net = torch.nn.Sequential(*layers)

    def forward(self, x, y, scale: float = 2.0):
        return (self.net(x * y) * scale).sum()

    @torch.jit.export
    def length(self, x, unused):
        return x.norm()


def torch_gradients(function, *args):
    args = [each.requires_grad_() for each in to_torch(args)]
    return to_numpy(torch.autograd.grad(function(*args), args, materialize_grads=True))


@engines
def test_grad_of_a_module_and_its_methods(engine):
    model = Energy()
    module = load(model, engine)
    x, y = floats(4, 3), floats(3)
    dx, dy = torch_gradients(model, x, y)
    assert_same(relight.grad(module)(x, y), dx)
    assert_same(relight.grad(module.forward, 1)(x, y=y, scale=4.0), dy * 2)
    assert_same(relight.grad(module, (1, 0))(x, y), (dy, dx))
    assert_same(relight.grad(module.length, (0, 1))(x, y), torch_gradients(model.length, x, y))
    assert_same(relight.grad(module)(y, y), torch_gradients(model, y, y)[0])
    wide = np.broadcast_to(y, (4, 3))
    assert_same(relight.grad(module)(wide, y), torch_gradients(model, wide.copy(), y)[0])


def test_grad_is_one_native_call():
    model = Energy()
    gradient = relight.grad(load(model, "auto"))
    gradient.warmup(floats(4, 3), floats(3))
    x, y = floats(4, 3), floats(3)
    assert gradient.explain(x, y).is_native
    with no_fallback():
        assert_same(gradient(x, y), torch_gradients(model, x, y)[0])


@engines
def test_grad_of_a_script_and_of_a_gradient(engine):
    f = relight.script(define(source_of("return x**3 * y", "x, y"))["f"], engine=engine)
    x, y = np.array(2.0), np.array(5.0)
    assert relight.grad(f)(x, y) == 60
    assert relight.grad(relight.grad(f), (0, 1))(x, y) == (60, 12)
    assert f(x, y) == 40
    with pytest.raises(relight.Error):
        relight.script(define(source_of("return g(x, x)"), g=relight.grad(f))["f"])(x)


def test_grad_says_what_it_cannot_take():
    module, x = load(Energy()), floats(3)
    with pytest.raises(TypeError, match="not function"):
        relight.grad(lambda x: x)
    with pytest.raises(TypeError, match="`scale` is `float`"):
        relight.grad(module, 2)
    with pytest.raises(ValueError, match="takes 3 arguments"):
        relight.grad(module, 3)
    with pytest.raises(TypeError, match="tuple of ints"):
        relight.grad(module, [0])
    with pytest.raises(TypeError, match="one tensor"):
        relight.grad(load(source_of("return x, x")))
    with pytest.raises(relight.ExecutionError, match="one floating number"):
        relight.grad(module.net)(x.repeat(2).reshape(2, 3))
    with pytest.raises(relight.ExecutionError, match="floating"):
        relight.grad(module)(x.astype(np.int64), x)
