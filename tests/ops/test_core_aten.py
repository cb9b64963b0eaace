"""The operators that `torch.export` programs name, and archives seldom do."""

import io

import numpy as np
import pytest
import torch
from support.against_torch import check_twice, torch_call
from support.aten_calls import program
from support.comparing import assert_same
from support.engines import ENGINES
from support.values import RNG, floats

import relight
from relight.ir.parser import parse_graph
from relight.ops.registry.table import overloads
from relight.passes.effects import Effect, own_effects
from relight.types.parsing import parse_schema

aten = torch.ops.aten


def core_schemas():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten" and "backward" not in packet:
            found = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.core in found.tags:
                yield parse_schema(str(found._schema))


def test_every_forward_overload_of_core_aten_is_there_with_its_schema():
    schemas = list(core_schemas())
    assert len(schemas) > 150
    missing = [
        str(schema)
        for schema in schemas
        if str(schema) not in [str(each.schema) for each in overloads(schema.name)]
    ]
    assert not missing


INPUTS = {
    "x": lambda: floats(6, 4),
    "y": lambda: floats(3, 4),
    "a": lambda: floats(4, 4) + 4 * np.eye(4, dtype=np.float32),
    "w": lambda: floats(4),
    "v": lambda: RNG.random(4, np.float32) + 0.5,
    "q": lambda: floats(2, 4, 3, 5),
    "k": lambda: floats(2, 2, 3, 5),
    "m": lambda: np.where(np.tri(3, 3, -1, bool), floats(3, 3), -np.inf),
    "i": lambda: np.array([0, 1, 5, 3, 1]),
    "o": lambda: np.array([0, 2, 2, 5]),
    "z": lambda: floats(4, 6) + 1j * floats(4, 6),
}

NATIVE = """
x[0, :sym_size(y, 0)], x[:sym_numel(w)], resize(x, [2, 5]), resize(x.transpose(0, 1), [24]), resize(y, [4, 4])[:3]
_native_batch_norm_legit_functional(x, w, None, w, v, True, 0.1, 1e-5), _native_batch_norm_legit_functional(x, None, w, w, v, False, 0.1, 1e-5)
_batch_norm_with_update_functional(q, v, w, w, v, 0.3, 1e-3), _batch_norm_no_update(q, v, w, w, v, 0.3, 1e-3)
_scaled_dot_product_flash_attention_for_cpu(q, k, k, 0., True), _scaled_dot_product_flash_attention_for_cpu(q, q, q, attn_mask=m, scale=0.3)
_cdist_forward(x, y, 1., None), _pdist_forward(x, 3.), _trilinear(x, q[0, :3, :, :4].transpose(1, 2), x[:, :3], [1, 3], [0], [1, 2], [2, 3])
_embedding_bag(x, i, o, False, 0, False, None, True), _embedding_bag_forward_only(x, i, o, False, 2, False, None, False, 1)
_fft_r2c(x, [1, 0], 1, True), _fft_r2c(x, [1], 2, False), _fft_c2c(z, [0], 2, True), _fft_c2c(z, [0, 1], 0, False), _fft_c2r(z, [0, 1], 2, 11), _fft_c2r(z, [1], 1, 10)
_weight_int8pack_mm(x.repeat([1, 4]), (y.repeat([1, 4]) * 9).char(), w[:3]), rrelu_with_noise_functional(x, x * 2), _conj_physical(z), _conj_copy(z), view_as_real_copy(z), view_as_complex_copy(x[:, :2])
""".strip().splitlines()
OTHERS = """
_grouped_mm(x, q[0, :, :, :4].transpose(0, 1).contiguous(), (o[1:] * 1.2).int()), _grouped_mm(a[None], a[None])
x[:sym_stride(q, 2)], x[:sym_storage_offset(x[1])], _local_scalar_dense(x[1, 1]), _local_scalar_dense(i[2:3])
_linalg_det(a), _linalg_det(a.transpose(0, 1)), _linalg_slogdet(z[:, :4].contiguous()), _linalg_solve_ex(a, w), _linalg_solve_ex(a, x, left=False)
_linalg_svd(x, False, False), _linalg_svd(x)[2].abs(), _linalg_eigh(a, "U", False), _linalg_eigh(a)[1].abs(), _linalg_eigvals(a).abs().sum()
_histogramdd_bin_edges(x[:, :2], [2, 3]), _histogramdd_from_bin_cts(x[:, :2], [2, 3], density=True), _histogramdd_from_bin_tensors(x[:, :1], [o.float()])
""".strip().splitlines()


@pytest.mark.parametrize("calls", NATIVE + OTHERS)
def test_matches_pytorch(calls):
    check_twice(*program(calls, INPUTS), native=calls in NATIVE)


def checked(x: torch.Tensor, n: int):
    aten._assert_tensor_metadata(x, [2, 3], [3, 1], torch.float32)
    aten._assert_async((x < 9).all(), "too large")
    aten._assert_async(x[0, 0])
    aten._linalg_check_errors((x[1, 2] > 5).int(), "linalg.inv", is_matrix=True)
    aten._assert_scalar(aten.sym_size(x, 0) - n, "rows")
    aten.sym_constrain_range(n, max=5)
    aten.sym_constrain_range_for_size(n)
    return x + 1, aten.sym_numel(x), aten.sym_is_contiguous(x[:, 1:])


ONES = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def checking():
    """TorchScript deletes such checks, so eager PyTorch is the reference, and runs what we save."""
    scripts = [relight.script(checked, engine=engine) for engine in ENGINES]
    return scripts, torch.jit.load(io.BytesIO(scripts[0].save_to_buffer()))


def test_checks_that_hold_stay_native(checking):
    scripts, saved = checking
    expected, _ = torch_call(checked, (ONES, 1))
    assert scripts[1].explain(ONES, 1).fallbacks == ()
    for script in scripts:
        assert_same(script(ONES, 1), expected)
    assert_same(torch_call(saved, (ONES, 1))[0], expected)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((ONES[:1], 1), r"shape \[1, 3\], expected \[2, 3\]"),
        ((np.asfortranarray(ONES), 1), r"strides \[1, 2\], expected \[3, 1\]"),
        ((ONES.astype(np.float64), 1), "float64, expected .*float32"),
        ((ONES * 9, 1), "too large"),
        ((ONES * 0, 1), "an assertion failed"),
        ((ONES * 6, 1), "linalg.inv: a matrix is singular"),
        ((ONES, 2), "rows"),
        ((ONES, 6), "at most 5"),
        ((ONES, -1), "at least 0"),
    ],
)
def test_a_check_that_fails_raises_in_each_engine_and_once_saved(checking, args, cause):
    scripts, saved = checking
    with pytest.raises(RuntimeError):
        torch_call(checked, args)
    with pytest.raises(torch.jit.Error, match="RuntimeError: "):
        torch_call(saved, args)
    for script in scripts:
        script(ONES, 1)
        with pytest.raises(relight.ExecutionError, match=cause):
            script(*args)


@pytest.mark.parametrize(
    ("name", "flag", "writes"),
    [
        ("native_batch_norm", "%on, ", True),
        ("_native_batch_norm_legit_functional", "%on, ", False),
        ("_native_batch_norm_legit_no_training", "", False),
    ],
)
def test_the_passes_know_which_batch_norms_write(name, flag, writes):
    graph = parse_graph(
        "graph(%x : Tensor, %on : bool, %rate : float):\n"
        f"  %y : Tensor = aten::{name}(%x, %x, %x, %x, %x, {flag}%rate, %rate)\n"
        "  return (%y)"
    )
    assert (Effect.WRITES in own_effects(graph.nodes[0])) == writes


def reads_bits(x: torch.Tensor):
    doubled = x * 2
    bits = doubled.view(torch.int32) >> 23
    bits += 1
    return bits, torch.view_copy(x, torch.int16)


def writes_bits(x: torch.Tensor):
    doubled = x * 2
    bits = doubled.view(torch.int32)
    doubled += 1
    return bits + 1


def test_a_view_as_another_dtype_is_saved_as_a_copy_unless_a_write_would_show():
    # The code of int32 is 3, so TorchScript would take that view for one of three elements.
    args = [floats(3)]
    saved = torch.jit.load(io.BytesIO(relight.script(reads_bits).save_to_buffer()))
    assert_same(torch_call(saved, args), torch_call(reads_bits, args))
    with pytest.raises(relight.SaveError, match="as another dtype"):
        relight.script(writes_bits).save_to_buffer()


def counted(x: torch.Tensor):
    aten._assert_scalar(int((x > 0).sum()), "none is positive")
    return x + 1


def test_a_checked_number_from_data_is_not_pinned():
    script, x = relight.script(counted, engine="native"), np.arange(4, dtype=np.float32)
    assert "pinned" not in str(script.explain(x))
    for shift in range(3):
        assert_same(script(x - shift), x - shift + 1)
    with pytest.raises(relight.ExecutionError, match="none is positive"):
        script(-x)
