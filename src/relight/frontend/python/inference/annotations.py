"""Reads annotations and type comments into bounds."""

from __future__ import annotations

import ast
import collections
import enum
import numbers
import re
import types as python_types
import typing
from collections import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from relight.errors import CompileError, Label
from relight.frontend import markers
from relight.frontend.python.inference.bounds import (
    ANY_REAL,
    CALLABLE,
    DTYPE,
    ClassBound,
    IterableBound,
)
from relight.frontend.python.source import hints
from relight.frontend.python.source.definitions import (
    MISSING,
    Definition,
    UnknownError,
    parameter_nodes,
)
from relight.frontend.python.source.hints import UndefinedNameError
from relight.frontend.python.source.text_source import PREDEFINED
from relight.frontend.python.source.torch_names import (
    TENSOR_CLASSES,
    TORCH,
    TorchName,
    real_object,
    translated,
)
from relight.ops.registry.custom import class_of
from relight.tensor.interop import is_torch_tensor
from relight.types import structural as types
from relight.types.python import (
    RANGE,
    SLICE,
    ExceptionType,
    FrozenSetType,
    RRefType,
    SetType,
    VarTupleType,
)
from relight.types.structural import (
    ANY,
    AwaitType,
    DictType,
    FutureType,
    ListType,
    TupleType,
    Type,
    alternatives,
    union,
)
from relight.values.references import RRef

if TYPE_CHECKING:
    from relight.frontend.python.inference.program import Program


_ATOMS: dict[Any, Type] = {
    bool: types.BOOL,
    int: types.INT,
    float: types.FLOAT,
    complex: types.COMPLEX,
    str: types.STR,
    None: types.NONE,
    type(None): types.NONE,
    markers.Tensor: types.TENSOR,
    range: RANGE,
    slice: SLICE,
    numbers.Real: types.FLOAT,
    numbers.Integral: types.INT,
    **dict.fromkeys((Any, object, typing.Self, abc.Hashable, abc.Sized, abc.Container), ANY),
    **dict.fromkeys((typing.NoReturn, typing.Never), types.NEVER),
    **dict.fromkeys((abc.Callable, type), CALLABLE),
    typing.LiteralString: types.STR,
    python_types.TracebackType: ANY,
    numbers.Number: union((types.INT, types.FLOAT)),
}
_TORCH_ATOMS: dict[str, Type] = {
    **dict.fromkeys(("Tensor", *TENSOR_CLASSES), types.TENSOR),
    "Generator": types.GENERATOR,
    "device": types.DEVICE,
    "dtype": DTYPE,
    "Size": VarTupleType(types.INT),
    **dict.fromkeys(("layout", "memory_format", "qscheme"), types.INT),
    "Future": FutureType(ANY),
    "_Await": AwaitType(ANY),
    "Final": ANY,
    "Number": ANY_REAL,
    "Device": union((types.DEVICE, types.NONE)),
}
# What each generic means when it is written bare.
_GENERICS: dict[Any, Type] = {
    list: ListType(ANY),
    **dict.fromkeys((set, abc.MutableSet), SetType(ANY)),
    frozenset: FrozenSetType(ANY),
    **dict.fromkeys(
        (dict, collections.OrderedDict, abc.Mapping, abc.MutableMapping), DictType(ANY, ANY)
    ),
    **dict.fromkeys(
        (abc.Iterable, abc.Iterator, abc.Generator, abc.Sequence, abc.MutableSequence),
        IterableBound(ANY),
    ),
    **dict.fromkeys((abc.Collection, abc.Reversible, abc.Set), IterableBound(ANY)),
    **dict.fromkeys((abc.KeysView, abc.ValuesView), IterableBound(ANY)),
    markers.Future: FutureType(ANY),
    RRef: RRefType(ANY),
}
_BROADCASTING = re.compile(r"\bBroadcastingList([1-6])\[")
_TRANSPARENT = (typing.Final, typing.ClassVar, typing.Annotated)


class Annotations:
    """Those of one definition. PyTorch's own are passed over, unless `trusts_library`."""

    def __init__(
        self, program: Program, definition: Definition, trusts_library: bool = False
    ) -> None:
        self._program = program
        self._is_loose = definition.is_library and not trusts_library
        self._definition = definition
        self._open: list[str] = []

    def _lookup(self, name: str) -> Any:
        definition, program = self._definition, self._program
        if any(name == each.name for each in getattr(definition.node, "type_params", ())):
            return Any
        found = definition.lookup(name)
        if found is MISSING:
            found = program.type_names.get(name, getattr(typing, name, MISSING))
        if found is MISSING:
            # TorchScript knows `Tensor` and a few more in a type comment, with no import.
            found = PREDEFINED.get(name, MISSING)
        if found is MISSING:
            raise UndefinedNameError(name, definition, None)
        return found

    def read(self, node: ast.expr, hint: Any = MISSING) -> Type:
        """`hint` is what Python made of `node`, if it has evaluated it."""
        try:
            return self.bound(hints.hint_of(node, self._lookup) if hint is MISSING else hint)
        except CompileError as error:
            error.at = error.at or Label(self._definition.span(node))
            raise

    def of_signature(self) -> dict[str, Type]:
        """By parameter, and under `return`. What is not annotated is absent."""
        return {name: self._read_written(name, node) for name, node in self._written().items()}

    def of_result(self) -> Type | None:
        node = self._written().get("return")
        return self._read_written("return", node) if node else None

    def _read_written(self, name: str, node: ast.expr) -> Type:
        # Python evaluates `BroadcastingList2[int]` to None.
        is_lost = _BROADCASTING.search(ast.unparse(node))
        return self.read(node, MISSING if is_lost else self._definition.hints.get(name, MISSING))

    def broadcast_lengths(self) -> dict[str, int]:
        """The parameters for which one number stands for a list of it, with the list's length."""
        found = {name: _BROADCASTING.search(ast.unparse(n)) for name, n in self._written().items()}
        return {name: int(each[1]) for name, each in found.items() if each and name != "return"}

    def _written(self) -> dict[str, ast.expr]:
        definition = self._definition
        node = definition.node
        if isinstance(node, ast.Lambda) or self._is_loose or definition.is_internal:
            return {}
        parameters = parameter_nodes(node)
        written = {each.arg: each.annotation for each in parameters} | {"return": node.returns}
        for each in parameters:
            if each.type_comment and not each.annotation:
                written[each.arg] = ast.copy_location(ast.Constant(each.type_comment), each)
        if node.type_comment:
            written |= self._commented(node, node.type_comment, parameters)
        return {name: each for name, each in written.items() if each}

    def _commented(
        self, node: ast.FunctionDef, comment: str, parameters: list[ast.arg]
    ) -> dict[str, ast.expr]:
        at = Label(self._definition.span(node))
        try:
            parsed = ast.parse(comment, mode="func_type")
        except SyntaxError:
            raise CompileError(f"the type comment `{comment}` does not parse", at) from None
        assert isinstance(parsed, ast.FunctionType)
        listed = [] if [*map(ast.unparse, parsed.argtypes)] == ["..."] else parsed.argtypes
        # A method's may leave out `self`.
        spare = len(parameters) - len(listed)
        if listed and not 0 <= spare <= bool(self._definition.class_name):
            message = f"the type comment has {len(listed)} types for {len(parameters)} parameters"
            raise CompileError(message, at)
        pairs = [
            *zip([each.arg for each in parameters[spare:]], listed),
            ("return", parsed.returns),
        ]
        return {name: ast.copy_location(ast.Constant(ast.unparse(t)), node) for name, t in pairs}

    def bound(self, hint: Any) -> Type:
        hint = translated(getattr(hint, "__forward_arg__", hint))
        if isinstance(hint, np.ndarray) or is_torch_tensor(hint):
            raise CompileError("a tensor is not a type")
        if isinstance(hint, str):
            return self._quoted(hint)
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, python_types.UnionType) or type(hint) is tuple:
            return self._union(parts or hint)
        if origin in _TRANSPARENT or hint in _TRANSPARENT:
            return self.bound(parts[0]) if parts else ANY
        if origin is typing.Literal:
            return union(self.bound(type(part)) for part in parts)
        if origin is typing.TypeGuard:
            return types.BOOL
        if isinstance(hint, (typing.TypeVar, typing.ParamSpecArgs, typing.ParamSpecKwargs)):
            return ANY
        # A `NewType`, or an alias made by a `type` statement.
        if type(hint).__name__ in ("NewType", "TypeAliasType"):
            inner = getattr(hint, "__supertype__", None) or hint.__value__
            return self._unless_open(hint.__name__, lambda: self.bound(inner))
        head = translated(origin or hint)
        if isinstance(head, TorchName):
            if isinstance(real := real_object(head), type) and translated(real) is real:
                return self._named(real, parts)
            head = _TORCH_ATOMS.get(head.path.rpartition(".")[2], head)
            if isinstance(head, TorchName) and not real_object(TORCH):
                raise UnknownError(f"`{head}` without torch")
            if isinstance(head, Type):
                return head.with_parts([self.bound(part) for part in parts]) if parts else head
        elif head is tuple:
            if origin is None or hint is typing.Tuple or ... in parts:  # noqa: UP006
                return VarTupleType(self.bound(parts[0]) if parts else ANY)
            return TupleType(*map(self.bound, parts))
        elif isinstance(head, abc.Hashable):
            return self._named(head, parts)
        raise CompileError(f"`{hint}` is not a type that relight supports")

    def _union(self, hints: tuple[Any, ...]) -> Type:
        """An array that is passed in becomes a tensor, so beside `Tensor` it adds nothing."""
        others = union(self.bound(each) for each in hints if each is not np.ndarray)
        if types.TENSOR in alternatives(others) or all(each is not np.ndarray for each in hints):
            return others
        return union((others, self.bound(np.ndarray)))

    def _quoted(self, text: str) -> Type:
        try:
            node = ast.parse(f"({text.strip()}\n)", mode="eval").body
        except (SyntaxError, ValueError):
            raise CompileError(f"`{text}` is not a type") from None
        return self._unless_open(text, lambda: self.bound(hints.hint_of(node, self._lookup)))

    def _unless_open(self, name: str, read: Callable[[], Type]) -> Type:
        """An alias that mentions itself admits anything there."""
        if name in self._open:
            return ANY
        self._open.append(name)
        try:
            return read()
        finally:
            self._open.pop()

    def _named(self, head: Any, parts: tuple[Any, ...]) -> Type:
        if head in _ATOMS:
            return _ATOMS[head]
        if head is abc.ItemsView:
            return IterableBound(TupleType(*map(self.bound, parts)) if parts else ANY)
        if bare := _GENERICS.get(head):
            if 0 < len(parts) < len(bare.parts) or (
                len(parts) > len(bare.parts) and head is not abc.Generator
            ):
                raise CompileError(
                    f"`{head.__name__}` takes {len(bare.parts)} types, not {len(parts)}"
                )
            return bare.with_parts([*map(self.bound, parts[: len(bare.parts)])] or bare.parts)
        if head is np.ndarray:
            if self._program.is_reading_python_signature:
                return types.TENSOR
            raise CompileError(
                "`numpy.ndarray` has other methods than a tensor, and is not compiled",
                help="annotate it as `relight.Tensor`, which has PyTorch's",
            )
        if not isinstance(head, type) or head in (bytes, bytearray):
            name = getattr(head, "__name__", head)
            raise CompileError(f"`{name}` is not a type that relight supports")
        if head.__module__ == "torch.nn.parameter":
            return types.TENSOR
        if typing.is_typeddict(head):
            return DictType(types.STR, ANY)
        if issubclass(head, BaseException):
            return ExceptionType(head)
        if issubclass(head, enum.Enum) and head.__members__:
            return self._program.classes.enum_type(head)
        return class_of(head) or ClassBound(head)


def bounds_of(program: Program, definition: Definition) -> dict[str, Type]:
    return program.once((definition, "bounds"), Annotations(program, definition).of_signature)
