"""`to`, `half` and what else libraries call on a module that they have just loaded."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from support.engines import ENGINES, load, no_fallback, saved
from torch import nn

import relight


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.kernel = nn.Parameter(torch.randn(2, 3, 2, 2))
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("count", torch.tensor(3))
        self.register_buffer("phase", torch.tensor([1j]))
        self.plain = torch.ones(4)

    def forward(self, x):
        self.total.add_(x.sum(0))
        return self.second(self.first(x)) + self.total


ARCHIVE = saved(Tied())


def both(archive=ARCHIVE, engine="python"):
    return load(archive, engine), torch.jit.load(io.BytesIO(archive))


def assert_same_state(module, theirs):
    """Through an archive, which also shows that saving has the new tensors."""
    again = torch.jit.load(io.BytesIO(module.save_to_buffer()))
    torch.testing.assert_close(again.state_dict(), theirs.state_dict(), check_stride=True)
    for name, tensor in theirs.state_dict().items():
        assert f"torch.{module.state_dict()[name].dtype}" == str(tensor.dtype)
    assert again.plain.dtype == theirs.plain.dtype
    assert again.first.weight.data_ptr() == again.second.weight.data_ptr()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use",
    [
        *("float()", "half()", "double()", "bfloat16()", "half().float()", "cpu()", "first.half()"),
        *("to()", "to(None)", "to('cpu:0')", "to(torch.device('cpu'), non_blocking=True)"),
        *("to(torch.half, True)", "to('cpu', torch.double, True)", "to(dtype=torch.bfloat16)"),
        *("to(device='cpu', dtype=torch.float32)", "to(torch.zeros(1).double())", "to(float)"),
        *("to(tensor=torch.zeros(1).half())", "to(torch.cfloat)", "to(None, torch.half)"),
        *("to(memory_format=torch.channels_last)", "type(torch.half)", "type(torch.DoubleTensor)"),
        "to(torch.half, memory_format=torch.channels_last).to(memory_format=torch.contiguous_format)",
        "type('torch.HalfTensor')",
    ],
)
def test_converts_what_pytorch_converts(use):
    module, theirs = both()
    eval(f"module.{use}")
    # PyTorch's script modules lack this one method of `nn.Module`.
    nn.Module.bfloat16(theirs) if use == "bfloat16()" else eval(f"theirs.{use}")
    assert_same_state(module, theirs)


@pytest.mark.parametrize("dtype", [np.float64, np.dtype("float64"), np.zeros(1)])
def test_takes_numpys_dtypes(dtype):
    module = load(ARCHIVE)
    assert module.to(dtype) is module
    assert module.kernel.dtype == np.float64


@pytest.mark.parametrize(
    ("use", "error", "cause"),
    [
        ("to('cuda', torch.half)", NotImplementedError, "to_torch"),
        ("to(0)", NotImplementedError, "to_torch"),
        ("to(torch.empty(1, device='meta'))", NotImplementedError, "meta"),
        ("type('torch.cuda.HalfTensor')", NotImplementedError, "cuda"),
        ("to(torch.float8_e5m2)", NotImplementedError, "float8_e5m2"),
        ("to(torch.int32)", TypeError, "floating or complex"),
        ("to(dtype='half')", TypeError, "not a dtype"),
        ("to(memory_format=2)", TypeError, "memory formats"),
        ("type(torch.int32)", RuntimeError, "requires grad"),
        ("to(torch.half, memory_format=torch.channels_last_3d)", RuntimeError, "5"),
    ],
)
def test_a_refusal_changes_nothing(use, error, cause):
    module, theirs = both()
    with pytest.raises(error, match=cause):
        eval(f"module.{use}")
    assert_same_state(module, theirs)


@pytest.mark.parametrize("engine", ENGINES)
def test_earlier_machine_code_is_not_used_and_copies_are_left_alone(engine):
    module, theirs = both(engine=engine)
    x = torch.randn(2, 4)
    with torch.no_grad():
        torch.testing.assert_close(module(x), theirs(x))
        twin, their_twin = copy.deepcopy(module), copy.deepcopy(theirs)
        # The same dtype as before, but rounded values.
        torch.testing.assert_close(module.half().float()(x), theirs.half().float()(x))
        module.double(), theirs.double()
        with pytest.raises(relight.ExecutionError, match="float64"):
            module.first(x)
        torch.testing.assert_close(module(x.double()), theirs(x.double()))
        torch.testing.assert_close(twin(x), their_twin(x))
        if engine == "native":
            with no_fallback():
                torch.testing.assert_close(module(x.double()), theirs(x.double()))


@pytest.mark.parametrize("make", [lambda m: load(saved(m), "python"), relight.script])
def test_a_recurrent_layers_list_of_weights_follows(make):
    layer, x = nn.LSTM(3, 2), torch.randn(4, 1, 3).double()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(x)[0]

    module = make(Model()).double()
    assert layer.weight_hh_l0.dtype == torch.float32
    with torch.no_grad():
        torch.testing.assert_close(module(x), layer.double()(x)[0])


def test_a_models_own_names_come_first():
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.half = 3

        def forward(self, x):
            return x * self.half

    assert load(saved(Named())).double().half == 3


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradients_are_converted_and_cleared(set_to_none):
    class Learns(nn.Linear):
        def forward(self, x):
            (self.weight * x).sum().backward()
            return self.weight.grad.clone()

    results = []
    for module in both(saved(Learns(2, 2))):
        x = torch.ones(2, dtype=torch.double)
        module(x.float())
        second = module.double()(x)
        module.zero_grad(set_to_none)
        results.append((second, module(x)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("use", ["float()", "half()", "to(torch.double)"])
def test_float8_weights_are_converted(use):
    layer = nn.Linear(3, 2)
    layer.weight.data = torch.randn(3, 2).t().to(torch.float8_e4m3fn)
    module, theirs = both(saved(layer))
    assert module.to("cpu").weight.dtype.name == "float8_e4m3fn"
    eval(f"module.{use}, theirs.{use}")
    x = torch.eye(3, dtype=theirs.bias.dtype)
    with torch.no_grad():
        torch.testing.assert_close(module(x), theirs(x))
    assert module.get_parameter("weight").requires_grad


@pytest.mark.parametrize("engine", ENGINES)
def test_parameters_are_counted_and_frozen_one_by_one(engine):
    class Asks(nn.Linear):
        def forward(self, x):
            return x + int(self.weight.requires_grad) + 2 * int(self.bias.requires_grad)

    results, x = [], torch.zeros(1)
    for module in both(saved(Asks(2, 3)), engine):
        seen = [module(x).item(), sum(p.numel() for p in module.parameters() if p.requires_grad)]
        for parameter in module.parameters():
            parameter.requires_grad = False
            seen.append(module(x).item())
        next(module.parameters()).requires_grad_()
        results.append([*seen, module(x).item()])
    assert results[0] == results[1] == [3, 9, 2, 0, 1]


def test_a_parameter_is_otherwise_a_plain_array():
    module = load(ARCHIVE)
    weight = module.get_parameter("first.weight")
    assert type(weight * 2) is type(pickle.loads(pickle.dumps(weight))) is np.ndarray
    assert type(weight.sum()) is np.float32
    assert not weight.flags.writeable
    np.testing.assert_array_equal(module.first(weight), module.first(np.array(weight)))
    with pytest.raises(AttributeError, match="view"):
        weight[0].requires_grad = False


def test_the_state_dict_takes_pytorchs_arguments():
    module, theirs = both()
    mine, expected = ({"other": 1} for _ in range(2))
    assert module.state_dict(destination=mine, prefix="a.", keep_vars=False) is mine
    assert mine.keys() == theirs.state_dict(destination=expected, prefix="a.").keys()
    assert module.load_state_dict(theirs.state_dict(), assign=False) == ([], [])
    with pytest.raises(NotImplementedError, match="assign"):
        module.load_state_dict(theirs.state_dict(), assign=True)
