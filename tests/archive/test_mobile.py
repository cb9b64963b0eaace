"""Archives from `optimize_for_mobile`. PyTorch no longer runs them, so eager layers judge."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support.against_torch import torch_call
from support.archives.old_formats import Instance, assembled
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback
from support.values import floats

import relight
from relight.values.capsules import PackedClass
from relight.values.constant_pool import ConstantPool


def context(title, *state):
    return Instance(f"torch.classes.xnnpack.{title}OpContext", state)


def check_against(network, archive, shape):
    for engine in ENGINES:
        model = load(archive, engine)
        for each in (model, copy.deepcopy(model), relight.freeze(model)):
            x = floats(*shape)
            assert_same(each(x), torch_call(network, [x])[0], scale=10)
        if engine == "native":
            x = floats(*shape)
            assert model.explain(x).fallbacks == ()
            with no_fallback():
                assert_same(model(x), torch_call(network, [x])[0], scale=10)


def test_a_network_of_packed_layers():
    wide, bias = torch.randn(6, 2, 3, 2), torch.randn(6)
    depthwise, matrix, offsets = torch.randn(6, 1, 3, 3), torch.randn(5, 6), torch.randn(5)

    def network(x):
        x = F.hardtanh(F.conv2d(x, wide, bias, (2, 1), (1, 0), (1, 2), 2), -1, 2.5)
        x = F.relu(F.conv2d(x, depthwise, None, 1, 1, 1, 6) + x)
        return F.relu(F.linear(x.mean((2, 3)), matrix, offsets))

    archive = assembled(
        "y = ops.prepacked.conv2d_clamp_run(x, CONSTANTS.c0)\n"
        "z = torch._add_relu_(ops.prepacked.conv2d_clamp_run(y, self.depthwise), y)\n"
        "return ops.prepacked.linear_clamp_run(torch.mean(z, [2, 3]), CONSTANTS.c1)",
        context("Conv2d", wide, bias, [2, 1], [1, 0], [1, 2], 2, -1, 2.5),
        context("Linear", matrix, offsets, 0.0, None),
        depthwise=context("Conv2d", depthwise, None, [1, 1], [1, 1], [1, 1], 6, None, None),
    )
    check_against(network, archive, (2, 4, 7, 8))


def test_a_transposed_convolution():
    weight, bias = torch.randn(4, 3, 3, 2), torch.randn(6)
    geometry = [3, 2], [1, 0], [2, 1]
    archive = assembled(
        "return ops.prepacked.conv2d_transpose_clamp_run(x, CONSTANTS.c0)",
        context("TransposeConv2d", weight, bias, *geometry, [1, 2], 2, None, 1.5),
    )
    check_against(
        lambda x: F.conv_transpose2d(x, weight, bias, *geometry, 2, (1, 2)).clamp(max=1.5),
        archive,
        (2, 4, 3, 5),
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_weights_that_are_packed_during_the_call(engine):
    weight, matrix, x = torch.randn(3, 2, 2, 2), torch.randn(5, 3), floats(1, 2, 4, 4)
    archive = assembled(
        "a = ops.prepacked.conv2d_clamp_prepack(CONSTANTS.c0, None, [1, 1], [0, 0], [1, 1], 1, 0)\n"
        "b = ops.prepacked.linear_clamp_prepack(CONSTANTS.c1)\n"
        "return ops.prepacked.linear_clamp_run(ops.prepacked.conv2d_clamp_run(x, a), b)",
        weight,
        matrix,
    )
    expected, _ = torch_call(lambda x: F.linear(F.conv2d(x, weight).relu(), matrix), [x])
    assert_same(load(archive, engine)(x), expected, scale=10)


def test_a_context_with_the_wrong_state_is_refused():
    archive = assembled("return x", context("Conv2d", torch.randn(2, 2), None, None, None))
    with pytest.raises(relight.ArchiveError, match="saved state of a `xnnpack::Conv2dOpContext`"):
        load(archive)


def test_packed_weights_may_take_the_address_of_a_dropped_models():
    class_, instance = PackedClass("test::Packed", object), object()
    dropped = class_.wrap(instance)
    ConstantPool([dropped])
    assert class_.unwrap(class_.wrap(instance)) is instance
