"""After `manual_seed`, random numbers are the ones that PyTorch draws on the CPU."""

import pytest
import torch
from support.comparing import assert_same
from support.engines import ENGINES, load
from support.expressions import check_rejected, check_values, split

import relight

DRAWS = """
torch.rand(3, 5), torch.rand_like(d.t()), x.uniform_(-2.0, 3.0), x.t()[::2].uniform_(); torch.rand(9000, dtype=torch.half), torch.rand(900, dtype=torch.bfloat16).float()
torch.randn(5), torch.randn(2), torch.randn(0), torch.randn(1), torch.randn(32), torch.randn(41), torch.randn_like(x.t()), d.normal_(2.0, 3.0)
torch.randn(37, dtype=torch.half), torch.randn(9, dtype=torch.complex64), torch.rand(3, dtype=torch.complex128)
torch.normal(x, 2.0), torch.normal(1.0, x.abs()), torch.normal(v, x.abs()), torch.normal(0.0, 2.0, [3, 7])
x.exponential_(2.0), d.cauchy_(1.0, 0.5), y.log_normal_(0.0, 0.5), n.geometric_(0.2)
torch.randint(9, [7]), torch.randint(-5, 1 << 40, [7]), torch.randint(1 << 28, [3]), torch.randint_like(x.t(), -3, 3), torch.randint_like(m, 2)
n.random_(), x.random_(), d.random_(), m.random_(), k.int().random_(), k.random_(7), j.random_(-4, None), i.random_(-9223372036854775807 - 1, None)
x.random_(0, 1 << 31), y.random_(-99999999999, 7), d.random_(1 << 60), v.half().random_(-60001, 65504), v.to(torch.bfloat16).random_(1000).float(), c.random_(-16777219, None)
x.random_(-9223372036854775807 - 1, None), d.random_(-9223372036854775807 - 1, None), v.half().random_(), m.random_(0, 2), n.byte().random_(3, None)
aten.random(n), aten.random(x.t(), 5), aten.random(k, -3, 3), aten.random(n, 9, out=k), aten.uniform(x.t(), 1.0, 2.0), aten.normal_functional(c), aten.geometric(x, 0.5), aten.exponential(d), aten.cauchy(d), aten.log_normal(y)
torch.randperm(30), torch.randperm(0), torch.randperm(1), torch.randperm(9, dtype=torch.float32)
torch.bernoulli(x.t().sigmoid()), torch.bernoulli(d.sigmoid()), y.t().bernoulli_(v.sigmoid()[:4]), torch.bernoulli(n.t(), 0.3), m.bernoulli_(0.7)
torch.multinomial(x.abs(), 3), torch.multinomial(v.abs(), 1, True), torch.multinomial(x.abs() * m + 0.01, 20, True), torch.multinomial(d.abs().t(), 2)
torch.poisson(x.abs() * m * 3), torch.poisson(c.abs() * 50)
torch.dropout(x, 0.3, True), torch.dropout(y.t(), 0.5, True), torch.dropout(x, 1.0, True), torch.feature_dropout(c, 0.5, True), torch.dropout_(d, 0.2, True)
torch.alpha_dropout(x, 0.3, True), torch.feature_alpha_dropout(c, 0.4, True), torch.native_dropout(y, 0.3, True), torch.native_dropout(y, 0.3, False)
torch.rrelu(x, 0.1, 0.5, True), torch.rrelu(y), torch.rrelu_(d, training=True)
"""


@pytest.mark.filterwarnings("ignore:.* is out of bounds")
@pytest.mark.parametrize("expression", split(DRAWS))
def test_draws_what_pytorch_draws(expression):
    # The last draw shows that the others used up just as much of the stream.
    check_values(f"torch.manual_seed(-7) then ({expression}), torch.rand(2)")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_seed_outlasts_its_call_and_no_draw_is_repeated(engine):
    draw = load("def f():\n  return torch.rand(4)", engine)
    load("def f():\n  torch.manual_seed(3)", engine)()
    torch.manual_seed(3)
    for _ in range(3):
        assert_same(draw(), torch.rand(4).numpy())


@pytest.mark.parametrize("engine", ENGINES)
def test_source_draws_what_it_draws_when_simply_called(engine):
    def noisy(x: torch.Tensor) -> torch.Tensor:
        torch.manual_seed(11)
        return x + torch.randn(2, 9) + torch.randint(0, 5, (9,))

    x = torch.ones(9)
    assert_same(relight.script(noisy, engine=engine)(x).numpy(), noisy(x).numpy())


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("torch.randint(3, 3, [2])", "cannot be drawn from 3 up to 3"),
        ("torch.randint(300, [2], dtype=torch.uint8)", "uint8 values cannot be drawn"),
        ("x.half().random_(70000)", "float16 values cannot be drawn"),
        ("n.int().random_(-9223372036854775807 - 1, None)", "int32 values cannot be drawn"),
        ("n.normal_()", "needs a floating dtype"),
        ("x.uniform_(1.0, 0.0)", "cannot be drawn"),
        ("torch.normal(x, -x.abs())", "cannot be negative"),
        ("torch.bernoulli(x.abs() + 1)", "between 0 and 1"),
        ("torch.multinomial(v.abs(), 7)", "cannot draw 7 of 6"),
        ("torch.multinomial(v * 0, 1)", "a positive weight"),
        ("torch.multinomial(g.abs(), 1)", "NaN"),
    ],
)
def test_rejects_what_pytorch_rejects(expression, cause):
    check_rejected(expression, cause)


@pytest.mark.parametrize("dry_run", ["warmup", "profile"])
def test_a_dry_run_leaves_the_stream_where_it_was(dry_run):
    seed = load("def f(n: int):\n  torch.manual_seed(n)\n  return n")
    draw = load("def f(n: int):\n  return torch.rand([n])")
    seed(5)
    getattr(draw, dry_run)(4)
    getattr(seed, dry_run)(6)
    assert draw(4).tolist() == torch.rand(4, generator=torch.Generator().manual_seed(5)).tolist()
