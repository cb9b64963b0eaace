"""PyTorch's modules, functions and classes, known by name so that torch need not be there."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from relight.tensor import dtypes, quantization
from relight.tensor.layout import FORMAT_NAMES
from relight.values.objects import Device

# Where PyTorch defines what it offers under another name.
_HOMES = {
    "torch._C._nn": "torch.nn.functional",
    "torch.functional": "torch",
    "torch._tensor": "torch",
    "torch.autograd.grad_mode": "torch",
    "torch._jit_internal": "torch.jit",
    "torch.jit._async": "torch.jit",
    "torch.jit._await": "torch.jit",
    "torch.jit._script": "torch.jit",
    "torch.jit._trace": "torch.jit",
    "torch._C": "torch",
    "torch._C._linalg": "torch.ops.aten",
    "torch._C._special": "torch.ops.aten",
    "torch._C._fft": "torch.ops.aten",
    "torch._C._nested": "torch.ops.aten",
    "torch._C._sparse": "torch.ops.aten",
}
_DTYPE_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}
_LAYOUTS = (
    *("strided", "sparse_coo", "sparse_csr", "_mkldnn"),
    *("sparse_csc", "sparse_bsr", "sparse_bsc", "jagged"),
)
_QUANTIZATION_SCHEMES = (
    *("per_tensor_affine", "per_channel_affine", "per_tensor_symmetric", "per_channel_symmetric"),
    "per_channel_affine_float_qparams",
)
# The old classes, such as `torch.FloatTensor`, that each stand for the CPU's tensors of one dtype.
TENSOR_CLASSES = {
    f"{dtype.title}Tensor": dtype for dtype in dtypes.BY_NAME.values() if not dtype.is_complex
}
# These have handlers, and so are known by name wherever they are imported from.
_KNOWN_BY_NAME = (
    "torch.autograd.profiler.record_function",
    "torch.autograd.variable.Variable",
    "torch.nn.attention.sdpa_kernel",
    "torch.utils.checkpoint.checkpoint",
    "torch.utils.checkpoint.checkpoint_sequential",
)
CONSTANTS: dict[str, Any] = {
    **dtypes.BY_NAME,
    **{alias: dtypes.BY_NAME[name] for alias, name in _DTYPE_ALIASES.items()},
    **{name: code for code, name in enumerate(FORMAT_NAMES)},
    "legacy_contiguous_format": 0,
    **{name: code for code, name in enumerate(_LAYOUTS)},
    **{name: code for code, name in enumerate(_QUANTIZATION_SCHEMES)},
    # A quantized tensor's own dtype holds its scale, so these are only the codes of their kinds.
    **{kind.name: kind.code for kind in quantization.KINDS},
    **{name: getattr(math, name) for name in ("pi", "e", "inf", "nan")},
    "newaxis": None,
}


class TorchName:
    """There is one for each dotted name. Get it from `named`."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self.path == "torch" and name in CONSTANTS:
            return CONSTANTS[name]
        return named(f"{self.path}.{name}")

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise TypeError(f"`{self.path}` can be called only in compiled code")

    def __repr__(self) -> str:
        return self.path


named = functools.cache(TorchName)
TORCH: Any = named("torch")


def real_object(name: TorchName) -> Any:
    """What the name stands for if the program has imported torch, or else None."""
    root, *rest = name.path.split(".")
    return functools.reduce(lambda o, part: getattr(o, part, None), rest, sys.modules.get(root))


def translated(value: Any) -> Any:
    """relight's counterpart of one of PyTorch's objects. Anything else is given back."""
    class_ = type(value)
    if isinstance(value, ModuleType):
        is_torch = value.__name__.partition(".")[0] == "torch"
        return named(_HOMES.get(value.__name__, value.__name__)) if is_torch else value
    if class_.__module__ == "torch._ops":
        return named(f"torch.ops.{value}")
    if isinstance(value, (type, FunctionType, BuiltinFunctionType)):
        home = _HOMES.get(str(value.__module__), str(value.__module__))
        # PyTorch's private Python has no other name, and is compiled from its source.
        if (
            isinstance(value, FunctionType)
            and real_object(named(f"{home}.{value.__name__}")) is not value
        ):
            return value
        is_offered = home in ("torch", "torch.jit", "torch.nn.functional", "torch.ops.aten")
        is_offered |= home.endswith(".amp.autocast_mode") and value.__name__ == "autocast"
        is_offered |= f"{home}.{value.__name__}" in _KNOWN_BY_NAME
        if home in ("torch.futures", "torch.overrides") or is_offered:
            return named(f"{home}.{value.__name__}")
    elif is_autograd_function(class_):
        return class_
    elif class_.__module__ == "torch":
        if class_.__name__ == "device":
            return Device.parse(str(value))
        if class_.__name__ in ("dtype", "memory_format", "layout", "qscheme"):
            return CONSTANTS.get(str(value).removeprefix("torch."), value)
    return value


def is_version(value: Any) -> bool:
    """`torch.__version__` is a string that compares as a version, so that "2.13" follows "2.9"."""
    return type(value).__module__ == "torch.torch_version" and isinstance(value, str)


def gradient_mode_of(function: FunctionType) -> bool | None:
    """Whether gradients are on in it, if it is what `@torch.no_grad()` or its kin has made."""
    if function.__code__.co_qualname != "context_decorator.<locals>.decorate_context":
        return None
    manager = getattr(inspect.getclosurevars(function).nonlocals["ctx_factory"], "__self__", None)
    mode = getattr(manager, "mode", True)
    modes = {"no_grad": False, "enable_grad": True, "set_grad_enabled": mode}
    return (modes | {"inference_mode": False} if mode else modes).get(type(manager).__name__)


def compiler_hint_target(function: FunctionType) -> Any:
    """What `torch.compile` or `torch.compiler.disable` has wrapped, if that made `function`."""
    is_wrapper = function.__globals__.get("__name__") in (
        "torch._dynamo.eval_frame",
        "torch._compile",
    )
    return vars(function).get("__wrapped__") if is_wrapper else None


def is_autograd_function(class_: type) -> bool:
    """An instance of such a class has only its static methods, so the class stands for it."""
    return type(class_).__name__ == "FunctionMeta" and type(class_).__module__.startswith("torch.")
