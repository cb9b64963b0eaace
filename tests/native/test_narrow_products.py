"""Products of int8 and half weights, in each processor's instructions. It needs no torch.

Instructions that this processor lacks are compiled, and are run as their definitions.
"""

import platform
import shutil
import subprocess

import numpy as np
import pytest
from support.engines import no_fallback, poisoned_memory
from support.targets import kernel_objects
from support.values import RNG

import relight
from relight.native.kernels import dots
from relight.native.llvm import target
from relight.native.regions import plan
from relight.ops.registry.table import overloads
from relight.tensor import dtypes
from relight.tensor.primitives import contraction
from relight.tensor.primitives.movement import held
from relight.tensor.primitives.pointwise import minimum
from relight.tensor.promotion import cast

X86 = "x86_64-unknown-linux-gnu"
AVX512 = "+avx,+avx2,+avx512f,+avx512bw"
# By name: the bytes of a vector, the registers, and the dtype of the left operand.
EMULATED = {
    "pairs": (64, 32, dtypes.INT16),
    "vpdpbusd": (32, 16, dtypes.UINT8),
    "sdot": (16, 32, dtypes.INT8),
}


def defined_dot(total, factor, column, left):
    group = dots.group_of(left)
    if left.is_half:
        halves = (dots._as_lanes_of(each, "i16").cast("zext", "i32") for each in (factor, column))
        first, second = (each.binary("shl", 16).cast("bitcast", "float") for each in halves)
    else:
        first = dots._as_lanes_of(factor, "i8")
        first = first.cast("zext" if left is dtypes.UINT8 else "sext", "i32")
        second = dots._as_lanes_of(column, "i8").cast("sext", "i32")
    terms = first * second
    return sum(
        (terms.shuffled(terms, range(n, terms.type.lanes, group)) for n in range(group)), total
    )


def emulate(monkeypatch, name):
    width, registers, left = EMULATED[name]
    # Kernels are kept by their target, so this one has features of its own.
    features = ",".join([target.host().features] * (2 + [*EMULATED].index(name)))
    chosen = target.host()._replace(
        vector_bytes=width, vector_registers=registers, features=features
    )
    monkeypatch.setattr(plan, "host", lambda: chosen)
    monkeypatch.setattr(dots, "left_of_codes", lambda *_: left)
    monkeypatch.setattr(dots, "has_bfloat16_dots", lambda _: True)
    monkeypatch.setattr(dots, "_dot", defined_dot)


def exposed(monkeypatch, function, engine="native"):
    """A script that is this function of primitives, which no operator gives the bare sums of."""
    operator = next(each for each in overloads("aten::sgn") if len(each.schema.arguments) == 1)
    monkeypatch.setattr(operator, "function", function)
    return relight.CompilationUnit("def f(x):\n  return torch.sgn(x)\n", engine=engine).f


def codes(dtype, *shape):
    """Most are extreme, and so is the whole of the first row."""
    limits = np.iinfo(dtype)
    values = RNG.choice([limits.min, limits.max, limits.max, 1, 77], shape).astype(dtype)
    values[0] = limits.min or limits.max
    return values


def convolved(x, weight, stride, padding, dilation, groups, fill):
    margins = [(0, 0), (0, 0), (padding, padding), (padding, padding)]
    padded = np.pad(x, margins, constant_values=fill)
    reach = [(taps - 1) * dilation + 1 for taps in weight.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(windows, groups, 1), np.split(weight, groups))
    return np.concatenate([np.einsum("bchwij,ocij->bohw", *pair) for pair in pairs], 1)


# The input, the weight, the stride, padding and dilation, the groups, and the code that pads.
CONVOLUTIONS = [
    ((2, 3, 9, 7), (19, 3, 3, 3), 2, 1, 1, 1, 201),
    ((1, 1, 1, 41), (5, 1, 1, 4), 3, 0, 1, 1, 0),
    ((1, 2, 6, 6), (6, 1, 2, 3), 1, 2, 2, 2, 255),
    ((1, 21, 5, 5), (21, 1, 3, 3), 1, 1, 1, 21, 9),
    # Winograd's, where codes are multiplied in pairs.
    ((2, 34, 5, 7), (37, 34, 3, 3), 1, 1, 1, 1, 255),
]


def check_codes(monkeypatch, engine="native"):
    for rows, depth, columns in (1, 1301, 70), (13, 7, 3):
        x, weight = codes(np.uint8, rows, depth), codes(np.int8, columns, depth).T.copy()
        f = exposed(
            monkeypatch,
            lambda x, weight=weight: contraction.matmul(x, held(weight, dtypes.INT8), None),
            engine,
        )
        assert np.array_equal(f(x), x.astype(int) @ weight.astype(int))
    x, weight = codes(np.uint8, 11, 133), codes(np.int8, 37, 133).T.copy()
    for greatest in 128, 129:
        f = exposed(
            monkeypatch,
            lambda x, top=greatest: contraction.matmul(
                minimum(x, top), held(weight, dtypes.INT8), None
            ),
            engine,
        )
        assert np.array_equal(f(x), np.minimum(x, greatest).astype(int) @ weight.astype(int))
    for shape, filters, *geometry, groups, fill in CONVOLUTIONS:
        x, weight = codes(np.uint8, *shape), codes(np.int8, *filters)
        rest = None, *((each, each) for each in geometry), groups, fill
        f = exposed(
            monkeypatch,
            lambda x, w=weight, rest=rest: contraction.convolution(x, held(w, dtypes.INT8), *rest),
            engine,
        )
        assert np.array_equal(f(x), convolved(x.astype(int), weight, *geometry, groups, fill))


def test_codes_give_exact_sums(monkeypatch):
    check_codes(monkeypatch, "python")
    with no_fallback(), poisoned_memory():
        check_codes(monkeypatch)


@pytest.mark.parametrize("channels", [1826, 1830])
def test_the_deepest_sums_of_the_greatest_codes_do_not_overflow(monkeypatch, channels):
    x, weight = np.full((1, channels, 10, 10), 255, np.uint8), codes(np.int8, 32, channels, 3, 3)
    rest = None, (1, 1), (0, 0), (1, 1), 1, 0
    f = exposed(monkeypatch, lambda x: contraction.convolution(x, held(weight, dtypes.INT8), *rest))
    with no_fallback():
        assert (f(x) == 255 * weight.sum((1, 2, 3))[:, None, None]).all()


@pytest.mark.parametrize("name", EMULATED)
def test_they_do_with_other_instructions(monkeypatch, name):
    emulate(monkeypatch, name)
    with no_fallback(), poisoned_memory():
        check_codes(monkeypatch)


def half_product(monkeypatch, dtype, weight):
    def product(x):
        wide = (cast(each, dtypes.FLOAT32) for each in (x, held(weight, dtype)))
        return contraction.matmul(*wide, None)

    return exposed(monkeypatch, product)


@pytest.mark.parametrize(
    ("dtype", "has_dots"),
    [(dtypes.FLOAT16, False), (dtypes.BFLOAT16, False), (dtypes.BFLOAT16, True)],
)
def test_half_weights_stay_two_bytes(monkeypatch, dtype, has_dots):
    if has_dots:
        emulate(monkeypatch, "pairs")
    # Small whole numbers, so that every order of summing gives the same.
    weight = RNG.integers(-9, 9, (130, 37)).astype(dtype.numpy)
    x, f = (
        RNG.integers(-9, 9, (7, 130)).astype(dtype.numpy),
        half_product(monkeypatch, dtype, weight),
    )
    with no_fallback():
        assert np.array_equal(f(x), x.astype(float) @ weight.astype(float))
    assert any(f"matmul {dtype} " in step for step in f.explain(x).steps)


class Layer:
    """What `kernel_objects` needs of a module."""

    def __init__(self, script, x):
        script(x)
        self.forward, self._function, self._relight_object = self, script._entry(), None


@pytest.mark.skipif(
    not (shutil.which("objdump") and platform.machine() == "x86_64"), reason="needs x86's objdump"
)
@pytest.mark.parametrize(
    ("features", "instruction"),
    [
        (f"{AVX512},+avx512vnni", "vpdpbusd %zmm"),
        ("+avx,+avx2,+avxvnni", "{vex} vpdpbusd %ymm"),
        (AVX512, "vpmaddwd %zmm"),
        (f"{AVX512},+avx512bf16", "vdpbf16ps %zmm"),
    ],
)
def test_each_processor_gets_its_instruction(monkeypatch, tmp_path, features, instruction):
    if "bf16" in features:
        x = np.ones((12, 128), dtypes.BFLOAT16.numpy)
        f = half_product(monkeypatch, dtypes.BFLOAT16, np.ones((128, 64), x.dtype))
    else:
        x, weight = np.ones((12, 128), np.uint8), np.ones((128, 64), np.int8)
        f = exposed(monkeypatch, lambda x: contraction.matmul(x, held(weight, dtypes.INT8), None))
    chosen, listing = target.describe(X86, "x86-64", features), ""
    for code in kernel_objects(monkeypatch, chosen, Layer(f, x), x):
        (path := tmp_path / "kernel.o").write_bytes(code)
        listing += subprocess.check_output(["objdump", "-d", path], text=True)
    assert instruction in listing
