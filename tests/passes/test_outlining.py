"""Outlining leaves to the host what changes from run to run, and keeps the program's meaning."""

import numpy as np
import pytest
import shrinking_loops as loops
from support.against_torch import check, torch_call
from support.comparing import assert_same
from support.engines import load, no_fallback
from support.graphs import verify_graph
from support.optional_torch import torch
from support.values import RNG, floats
from torch import Tensor, nn

import relight
from relight.native.host.program import has_native_code
from relight.passes.outlining.outliner import Outliner
from relight.passes.outlining.preparation import NoOutlineError


def outlined(script, *samples, takes_gradients=False):
    """The kinds of the host's nodes, and of each region's."""
    module = load(script, "python")
    values = module._relight_object, *samples
    outline = Outliner(
        module.forward._function, values, True, has_native_code, takes_gradients
    ).outline()
    graphs = [outline.host.graph, *(region.function.graph for region in outline.regions)]
    for graph in graphs:
        verify_graph(graph)
    return [{node.kind.partition("::")[2] for node in graph.walk()} for graph in graphs]


def test_the_host_keeps_reads_and_growing_lists_and_regions_get_the_tensor_work():
    host, region = outlined(
        """def f(x):
  kept: List[int] = []
  while x.numel() > 0:
    kept.append(int(x[0]))
    x = (x[1:] * 2)[x[1:] > 0]
  return kept""",
        None,
    )
    assert {"Loop", "append", "Int", "numel"} <= host and {"mul", "index"} <= region
    assert not {"mul", "index"} & host and not {"append", "Loop", "numel"} & region


class Checked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        turned = self.layer.weight.t()
        while bool(x.abs().max() < 10):
            x = self.layer(x[x[:, 0] > -100])
            assert x.size(1) == 3 and x.size(0) < 99, "wrong shape"
            if self.training:
                x = x * float(x.sum())
            x = (x @ turned).abs() + x.abs() * 2 + 1
        return x


def test_assertions_and_branches_not_taken_split_no_region_and_weights_are_not_passed():
    module = load(Checked().eval(), "python")
    outline = Outliner(
        module.forward._function, (module._relight_object, None), True, has_native_code
    ).outline()
    (body,) = [each.function for each in outline.regions if each.function.graph.has("aten::linear")]
    assert body.graph.has("aten::matmul") and body.graph.has("aten::t")
    assert len(body.schema.arguments) == 2


def test_a_wrong_guess_of_a_branch_costs_only_time():
    theirs, x = torch.jit.script(Checked().eval()), floats(4, 3)
    ours = load(theirs)
    for is_training in (False, True, False):
        ours.train(is_training), theirs.train(is_training)
        assert_same(ours(x), torch_call(theirs, (x,))[0], scale=100)


DESCENT = """def f(x):
  while float(x.abs().max()) > 0.1:
    x = x{}.requires_grad_(True)
    slope = torch.autograd.grad([(x * x).sum()], [x])[0]
    assert slope is not None
    x = (x - 0.25 * slope).detach()
  return x"""


def test_a_gradient_stays_in_one_region():
    _, *regions = outlined(DESCENT.format(".detach()"), None, takes_gradients=True)
    assert sum({"requires_grad_", "mul", "grad"} <= each for each in regions) == 1
    module, x = load(DESCENT.format(".detach()")), np.float32([4, -8])
    module(x)
    with no_fallback():
        assert_same(module(x * 2), x / 128)


def test_a_gradient_that_may_have_begun_earlier_is_not_outlined():
    with pytest.raises(NoOutlineError, match="not detached"):
        outlined(DESCENT.format(""), None, takes_gradients=True)


def scaled(x: Tensor, table: Tensor, n: int) -> Tensor:
    return x * table[torch.tensor([n])]


def grow(x: Tensor, table: Tensor) -> Tensor:
    n = 0
    while float(x.sum()) < 1000:
        x += 1
        x.copy_(scaled(x, table, n))
        n += 1
    return x


def test_an_error_in_a_region_keeps_its_text_its_stack_and_what_was_written():
    outcomes = []
    for engine in ("python", "native"):
        module, x = load(grow, engine), np.zeros(2, np.float32)
        module(x.copy(), np.full(9, 10, np.float32))
        with pytest.raises(relight.ExecutionError) as raised:
            module(x, np.float32([2, 3]))
        outcomes.append((type(raised.value), str(raised.value)))
        assert x.tolist() == [10, 10]
    assert outcomes[0] == outcomes[1] and "in scaled" in outcomes[0][1]


def boxes(count):
    corners, sides = RNG.uniform(0, 60, (count, 2)), RNG.uniform(10, 40, (count, 2))
    return np.concatenate([corners, corners + sides], 1).astype(np.float32), floats(count), 0.3


@pytest.mark.parametrize(
    "loop", [getattr(loops, name) for name in dir(loops) if name.startswith("suppress")]
)
def test_suppression_keeps_what_pytorch_keeps(loop):
    check(loop, *map(boxes, (60, 1, 40, 2)), native=False)


def test_other_loops_whose_shapes_depend_on_data():
    check(loops.beam_search, (floats(30, 30), 4, 20), (floats(9, 9), 3, 20), native=False)
    check(loops.masked_roots, (np.abs(floats(50)) * 20 + 1,), native=False)
    check(loops.farthest_points, (floats(80, 3), 60), (floats(9, 2), 5), native=False)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        with torch.no_grad():
            while float(x.abs().max()) < 20:
                x = x * 2 + self.attention(x, x, x, need_weights=False)[0].tanh()
        return x


def test_a_loop_under_no_grad_is_outlined_though_a_layer_asks_for_the_mode():
    theirs, x = torch.jit.script(Attending().eval()), floats(1, 3, 4)
    ours = load(theirs)
    assert "a host program" in str(ours.explain(x)) and ours.explain(x).is_native
    assert_same(ours(x), torch_call(theirs, (x,))[0], scale=100)


def test_each_stage_can_be_logged(caplog):
    caplog.set_level("DEBUG", "relight.stages")
    load(grow)(np.ones(2, np.float32), np.full(9, 10, np.float32))
    stages = {record.name.rpartition(".")[2]: record.getMessage() for record in caplog.records}
    assert "is_outlined" in stages["outline"] and "define" in stages["host"]
    assert " over float32" in stages["steps"] and "is_tensor" in stages["region"]


_AFTER_A_LOOP = """def f(x):
  while bool(x.sum() < 9):
    x = x * 2 + 1
  {}
  if bool(x.sum() > 0):
    x = x + 1
  return {}"""


@pytest.mark.parametrize(
    ("change", "result"),
    [
        ("parts = [x[0] + 1, x[1] + 2]\n  parts.remove(parts[0])", "torch.stack(parts) + x"),
        (
            "v = torch.zeros(0)\n  n = v.size()\n  torch.sort(x, values=v, indices=x.long())",
            "torch.ones(n), x + v",
        ),
    ],
)
def test_a_region_does_not_make_again_a_list_that_has_changed_since(change, result):
    check(_AFTER_A_LOOP.format(change, result), (np.float32([1, 2]),), native=False)


def lists_one_tuple_twice(x: Tensor):
    pair = x, x + 1
    pairs = [pair]
    while bool(x.sum() < 9):
        x = x * 2 + 1
        pairs.append(pair)
        pairs.append((x, x))
    return pairs[0] is pairs[1], pairs[0] is pairs[2]


def test_a_tuple_keeps_its_identity():
    script = relight.script(lists_one_tuple_twice, engine="native")
    assert script(torch.ones(2)) == (True, False)
