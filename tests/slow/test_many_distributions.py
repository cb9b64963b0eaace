"""`torch.distributions` in source, beside eager PyTorch: with the same seed, the same draws."""

import pytest
import torch
from support.against_eager import archive_of, check_answers, sample
from torch import distributions as d
from torch import nn
from torch.distributions import AffineTransform, Categorical, Normal, TanhTransform, kl_divergence

import relight

FAMILIES = {
    "bernoulli": lambda x: d.Bernoulli(logits=x),
    "beta": lambda x: d.Beta(x.exp(), 2.0),
    "categorical": lambda x: d.Categorical(x.softmax(-1)),
    "cauchy": lambda x: d.Cauchy(x, 1.0),
    "dirichlet": lambda x: d.Dirichlet(x.exp()),
    "expanded": lambda x: Normal(x[0], 1).expand([2, 4]),
    "exponential": lambda x: d.Exponential(x.exp()),
    "gamma": lambda x: d.Gamma(x.exp(), 2.0),
    "geometric": lambda x: d.Geometric(logits=x),
    "gumbel": lambda x: d.Gumbel(x, 1.0),
    "half normal": lambda x: d.HalfNormal(x.exp()),
    "independent": lambda x: d.Independent(Normal(x, x.exp()), 1),
    "laplace": lambda x: d.Laplace(x, 1.0),
    "log normal": lambda x: d.LogNormal(x, 1.0),
    "mixture": lambda x: d.MixtureSameFamily(d.Categorical(logits=x), Normal(x, 1.0)),
    "multinomial": lambda x: d.Multinomial(3, logits=x),
    "multivariate normal": lambda x: d.MultivariateNormal(x, torch.eye(4) * 2),
    "one hot": lambda x: d.OneHotCategoricalStraightThrough(logits=x),
    "poisson": lambda x: d.Poisson(x.exp()),
    "relaxed": lambda x: d.RelaxedOneHotCategorical(torch.tensor(2.0), logits=x),
    "squashed": lambda x: d.TransformedDistribution(
        d.Independent(Normal(x, 0.1), 1), [TanhTransform(cache_size=1), AffineTransform(1.0, 2.0)]
    ),
    "student": lambda x: d.StudentT(3.0, x),
    "uniform": lambda x: d.Uniform(x - 1, x + 1),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_draws_and_their_densities(name):
    make = FAMILIES[name]

    def draw(x):
        distribution = make(x)
        drawn = distribution.sample((2,))
        return drawn, distribution.log_prob(drawn)

    def seeded(function):
        torch.manual_seed(0)
        return function(sample())

    scripted = relight.script(draw)
    for function in (scripted, torch.jit.load(archive_of(scripted))):
        torch.testing.assert_close(seeded(function), seeded(draw), rtol=1e-4, atol=1e-5)


def test_a_gradient_through_a_gamma_draw_is_refused():
    def total(x):
        return d.Gamma(x.exp(), 1.0).rsample().sum()

    with pytest.raises(NotImplementedError, match="gradient through standard_gamma"):
        relight.grad(relight.script(total))(sample())


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.prior = Normal(torch.zeros(4), 1.0)

    def forward(self, x):
        action = torch.distributions.Normal(self.layer(x), x.exp())
        choice, other = Categorical(logits=x), Categorical(x.abs())
        divergences = kl_divergence(action, self.prior), kl_divergence(choice, other)
        return action.log_prob(x), action.entropy(), choice.log_prob(x.argmax(1)), divergences


def test_densities_and_divergences():
    check_answers(Policy)
