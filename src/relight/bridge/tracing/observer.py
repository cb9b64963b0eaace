"""Keeps a trace true at other sizes, by standing between the traced code and `torch.export`.

Export's own dynamic sizes are formulas in the input's, valid under all that its shape rules
assumed: that no size is 1, which way operands broadcast, how long a recurrent layer ran. But the
recorded operators are right at any size. Only what Python learns about a tensor can make a trace
wrong, so export gets fixed sizes, and nothing that it infers reaches Python:

- Each size that Python reads is a new symbol, which a `read` node takes from the real tensor.
- Each symbol that Python needs the value of gets the example's, and a `check` node.
- What a shape rule asks is answered from the example and forgotten.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch._subclasses import FakeTensor
from torch.fx.experimental import proxy_tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from relight.bridge.tracing import encoders, gradients, operands, places, rewrites, versions
from relight.bridge.tracing.examples import (
    SYMBOLS,
    example_of,
    forget_constant,
    is_exotic,
    unrecorded,
)
from relight.bridge.tracing.reading import MEMORY_FORMATS, READ
from relight.bridge.tracing.steps import CHECK, Block, Recorder, Step
from relight.bridge.tracing.symbols import like_numbers
from relight.errors import Label, Span, UnsupportedError

# The one that is recording, except while it computes with the example.
OBSERVER: ContextVar[Observer | None] = ContextVar("observer", default=None)

_SYNONYMS = {
    **{f"sym_{name}": name for name in ("size", "numel", "stride", "storage_offset")},
    "ndimension": "dim",
    "nelement": "numel",
    "squeeze_": "squeeze",
    "squeeze_copy": "squeeze",
    "unbind_copy": "unbind",
    "split_copy": "split",
}
# Any seed that the traced code is unlikely to set.
_SEED = 0x7E11_6477_5EED
_OF_KIND = ("dtype", "layout", "is_quantized", "is_sparse", "is_sparse_csr", "is_coalesced")
# Constructors such as `from_numpy` call these directly.
_OF_CONSTRUCTORS = ("lift_fresh", "lift_fresh_copy", "detach", "alias", "empty")


class Observer(TorchFunctionMode):  # type: ignore[misc]
    """Sees every call of PyTorch's. `branches` gets what the trace has fixed, by place."""

    recorder: Recorder

    def __init__(self) -> None:
        super().__init__()
        self.branches: dict[str, tuple[Span, str]] = {}
        self.is_in_call = False
        self.differentiates = False
        # False inside a branch or a loop that the example does not enter.
        self.is_entered = True
        self._redispatched: Any = None
        # Only `squeeze` and scripts give results whose rank depends on sizes or values.
        self.ranks_vary = False
        self._checked: set[object] = set()
        # The nodes of the symbols that C++ is being given, and the symbols that it has asked for.
        self._arguments: dict[Any, Any] = {}
        self._dispatch_keys: tuple[Any, ...] = ()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """For use inside the function that is being exported."""
        symbols = torch._guards.detect_fake_mode().shape_env
        self.recorder = Recorder()
        torch.default_generator.manual_seed(_SEED)
        self._dispatch_keys = (
            torch._C._dispatch_tls_local_include_set(),
            torch._C._dispatch_tls_local_exclude_set(),
        )
        with (
            mock.patch.object(symbols, "evaluate_sym_node", self._answer),
            mock.patch.object(symbols, "guard_or_defer_runtime_assert", lambda *_, **__: True),
            like_numbers(),
            mock.patch.object(proxy_tensor, "proxy_call", self.recorder.operator),
            rewrites.keeping_packed_batches_free(),
            redirecting(nn.TransformerEncoder, "forward", encoders.zeroing_padding(), is_recording),
            _observed_by(self),
            symbols.ignore_fresh_unbacked_symbols(),
            _Dispatch(self),
            self,
        ):
            yield
        if symbols.guards:
            raise UnsupportedError(f"a trace for which export assumed {symbols.guards[0].expr}")

    def block(self, function: Callable[..., Any], examples: Sequence[Any], runs: bool) -> Block:
        """Records a branch or a part of a loop. `runs` says whether the example enters it."""
        outer = self.is_entered, self._checked
        self.is_entered, self._checked = self.is_entered and runs, self._checked.copy()
        try:
            return self.recorder.block(function, examples)
        finally:
            self.is_entered, self._checked = outer

    def step(
        self, step: Step, operands: Sequence[Any], run: Callable[[list[Any]], Sequence[Any]]
    ) -> list[Any]:
        """Records a step, and gives its results. `run` computes the example's."""
        examples = self.recorder.lend(operands)
        with aside():
            results = run(examples)
        return self.recorder.step(step, operands, results)

    def _answer(self, node: Any, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        kind = {bool: torch.SymBool, int: torch.SymInt, float: torch.SymFloat}[node.pytype]
        number = kind(node)
        value = example_of(number)
        if value is None and fallback_value is None:
            raise NotImplementedError("a shape rule needs the value of its operator's result")
        is_asked = is_recording() and not places.is_in_operator()
        if value is not None and node.expr.free_symbols and is_asked:
            if kind is torch.SymBool:
                self._check(number if value else torch.sym_not(number), f"a test is {value}")
            elif node in self._arguments:
                self._arguments[node] = number
            else:
                self._fix(number)
        return fallback_value if value is None else value

    def _fix(self, number: Any) -> None:
        value = example_of(number)
        self._check(number == value, f"a number is {value}")

    def _check(self, condition: Any, assumption: str, warns: bool = True) -> None:
        if condition.node.expr in self._checked:
            return
        self._checked.add(condition.node.expr)
        span = places.here()
        if proxy_tensor.get_proxy_mode() is None:
            raise UnsupportedError("a branch where export is not recording", Label(span))
        # C++ that makes a tensor of Python's numbers switches recording off while it reads them.
        with self._calling(), torch._C._ForceDispatchKeyGuard(*self._dispatch_keys):
            CHECK(condition, f"{assumption} at {places.described(span)}")
        if warns:
            self.note(span, assumption)

    def note(self, span: Span, assumption: str) -> None:
        if not places.only_validates(span):
            self.branches.setdefault(span.location(), (span, assumption))

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        outer, self.is_in_call = self.is_in_call, True
        try:
            yield
        finally:
            self.is_in_call = outer
        places.mark_new_nodes(self.recorder.tracer.graph)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        name = _name_of(function)
        self.ranks_vary |= name == "squeeze"
        if function is torch.autograd.backward:
            help = "use `torch.autograd.grad`, or script this function"
            raise UnsupportedError("tracing `backward`", Label(places.here()), help=help)
        if function is torch.autograd.grad:
            self.differentiates = True
            with self._calling(), _observed_by(None):
                return gradients.grad(self.recorder, *args, **keywords)
        if rewrite := rewrites.find(name, function, args, keywords):
            with self:
                return rewrite(*args, **keywords)
        # PyTorch's own Python reads sizes too. A method that calls its C++ namesake comes twice.
        if inspect.isfunction(function) and function is not self._redispatched:
            outer, self._redispatched = self._redispatched, function
            try:
                with self:
                    return versions.redispatch(function, types, args, keywords)
            finally:
                self._redispatched = outer
        with self._calling():
            tensor = next(iter((*args, *keywords.values())), None)
            if name in _OF_KIND and is_exotic(tensor):
                with unrecorded():
                    return function(example_of(tensor))
            if name in _READERS and isinstance(tensor, FakeTensor):
                return _READERS[name](self, tensor, *args[1:], **keywords if args else {})
            result = self._call(name, function, args, keywords)
            gradients.note_mark(self.recorder, name, args, keywords, result)
        if name in ("unbind", "split"):
            self.note(places.here(), f"there are {len(result)} pieces")
        return result

    def _call(self, name: str, function: Any, args: Any, keywords: Any) -> Any:
        """C++ takes the example's value of a symbol where it wants a plain number."""
        latest, given = self.recorder.latest, operands.symbols_in(args, keywords)
        self._arguments = dict.fromkeys(each.node for each in given)
        try:
            result = function(*args, **keywords)
        finally:
            asked, self._arguments = [s for s in self._arguments.values() if s is not None], {}
        if asked and not operands.put_back(self.recorder, latest, name, args, keywords):
            for number in asked:
                self._fix(number)
        return result

    def _rank(self, tensor: Any) -> int:
        rank: int = tensor.dim()
        if self.ranks_vary:
            self._check(READ(tensor, "dim", []) == rank, f"a tensor has {rank} dimensions", False)
        return rank

    def _each(self, name: str, tensor: Any, dim: Any) -> Any:
        if dim is not None:
            return READ(tensor, name, [operator.index(dim)])
        return tuple(READ(tensor, name, [dim]) for dim in range(self._rank(tensor)))

    def _stride(self, tensor: Any, dim: Any = None) -> Any:
        return self._each("stride", tensor, dim)

    def _size(self, tensor: Any, dim: Any = None) -> Any:
        found = self._each("size", tensor, dim)
        return torch.Size(found) if dim is None else found


def is_recording() -> bool:
    return OBSERVER.get() is not None


def redirecting(
    owner: object, name: str, replacement: Callable[..., Any], applies: Callable[[], bool]
) -> contextlib.AbstractContextManager[Any]:
    """Patches a function or a method, for those threads and calls to which that `applies`."""
    original = getattr(owner, name)

    def method(*args: Any, **keywords: Any) -> Any:
        return (replacement if applies() else original)(*args, **keywords)

    return mock.patch.object(owner, name, method)


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """For computing with the example, which neither export nor the observer is to see."""
    with unrecorded(), _observed_by(None):
        yield


@contextlib.contextmanager
def _observed_by(observer: Observer | None) -> Iterator[None]:
    token = OBSERVER.set(observer)
    try:
        yield
    finally:
        OBSERVER.reset(token)


def _name_of(function: Any) -> str:
    """Of a function, an operator's overload, or a property that is being read or set."""
    name: str = getattr(function, "__name__", "")
    if name == "__set__":
        return f"{function.__self__.__name__}="
    name = function.__self__.__name__ if name == "__get__" else name.partition(".")[0]
    return _SYNONYMS.get(name, name)


def _is_contiguous(_: Observer, tensor: Any, memory_format: Any = torch.contiguous_format) -> bool:
    return bool(READ(tensor, "is_contiguous", [MEMORY_FORMATS.index(memory_format)]) == 1)


_READERS: dict[str, Callable[..., Any]] = {
    "size": Observer._size,
    "shape": Observer._size,
    "dim": Observer._rank,
    "ndim": Observer._rank,
    "numel": lambda _, tensor: READ(tensor, "numel", []),
    "_nnz": lambda _, tensor: READ(tensor, "_nnz", []),
    "stride": Observer._stride,
    "nbytes": lambda _, tensor: READ(tensor, "numel", []) * tensor.element_size(),
    "storage_offset": lambda _, tensor: READ(tensor, "storage_offset", []),
    "is_contiguous": _is_contiguous,
    # The method records nothing if the example is contiguous already.
    "contiguous": lambda _, tensor, **options: torch.ops.aten.contiguous(tensor, **options),
}


class _Dispatch(TorchDispatchMode):  # type: ignore[misc]
    """Under export's record. Refuses an operator that C++ calls, as what that read went unseen."""

    supports_higher_order_operators = True

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        is_metadata = getattr(function, "namespace", "") == "prim"
        if not (self._observer.is_in_call or is_metadata or _name_of(function) in _OF_CONSTRUCTORS):
            raise UnsupportedError(
                f"tracing C++ code, which calls `{function}` here",
                Label(places.here()),
            )
        is_random = torch.Tag.nondeterministic_seeded in getattr(function, "tags", ())
        if is_random and torch.initial_seed() != _SEED:
            raise UnsupportedError(
                "tracing code that sets PyTorch's seed and then draws random numbers",
                Label(places.here()),
                help="draw them once, and keep them in a buffer",
            )
        has_symbols = any(isinstance(each, SYMBOLS) for each in tree_leaves((args, keywords)))
        # The symbols are on record by now, and in shapes would only grow from layer to layer.
        args, keywords = tree_map_only(torch.SymInt, _settled, (args, keywords))
        result = function(*args, **keywords or {})
        if has_symbols:
            # Export takes what it can compute from numbers and constants for a constant.
            tree_map_only(FakeTensor, forget_constant, result)
        return result


def _settled(size: Any) -> Any:
    value = example_of(size)
    return size if value is None else value
