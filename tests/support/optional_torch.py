"""`torch`, for a file in which only some tests need it."""

import importlib.util
import types

import pytest

HAS_TORCH = importlib.util.find_spec("torch") is not None


class _AbsentTorch(types.ModuleType):
    """Skips the test that uses it, so that the rest of its file can run without PyTorch."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        pytest.skip("needs torch", allow_module_level=True)


torch = importlib.import_module("torch") if HAS_TORCH else _AbsentTorch("absent")
if HAS_TORCH and torch.backends.quantized.engine == "x86":
    # On a processor with VNNI, "x86" hands convolutions to oneDNN, which breaks ties otherwise and
    # gets some transposed ones wrong. FBGEMM gives the same codes on all.
    torch.backends.quantized.engine = "fbgemm"

needs_vector_kernels = pytest.mark.skipif(
    HAS_TORCH and not torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    reason="PyTorch's kernels round otherwise without AVX2",
)
