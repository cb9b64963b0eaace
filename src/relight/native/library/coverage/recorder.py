"""Records a call whose sample has free values, and whose errors are part of the plan."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from relight.errors import CompileError, Frame, LimitError, nearest_builtin, raise_if_from_handler
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Node, Value
from relight.native.library.coverage.choices import CLOSING, OPENING, Choices, value_of
from relight.native.library.coverage.forms import Box, Free, Shaped, Unknown
from relight.native.library.coverage.notices import Action, Argument, Notice
from relight.native.regions.assumptions import Assumptions
from relight.native.regions.recording import size_operators
from relight.native.regions.recording.capture import Capture, Place
from relight.native.regions.recording.recorder import Environment, Output
from relight.native.regions.recording.rolling.recorder import RollingRecorder
from relight.native.regions.trace import Check, Measure, Store
from relight.native.runtime.region_code import Op
from relight.native.runtime.values import Tag
from relight.native.shapes.symbolic import Symbolic
from relight.ops.registry.matching import operator_of
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of
from relight.passes.outlining.expectations import always_raises
from relight.passes.outlining.preparation import ancestry, manages_grad_mode, sets_grad_mode
from relight.tensor.core import Number, Tensor
from relight.tensor.modes import GRAD_MODE
from relight.tensor.primitive import UntraceableError
from relight.types import structural as types
from relight.types.nominal import type_text

_PLACEHOLDER = re.compile(f"{OPENING}([0-9]{{1,9}}){CLOSING}")
_NUMERAL = re.compile(f"(?<![\\w{OPENING}])[0-9]+")
_RERAISING = (kinds.CONSTANT, "py::class_of", "py::catches", "py::raise")
WARNINGS = ("aten::warn", "py::warn")


class FormCapture(Capture):
    """`forms` has the form of each tensor that was made for the sample, by its id."""

    symbols: Choices

    def __init__(
        self, assumptions: Assumptions, symbols: Choices, forms: dict[int, Shaped]
    ) -> None:
        super().__init__(assumptions, symbols)
        self.forms = forms
        # The form of each changing number, by the id of its stand-in.
        self.frees: dict[int, Free] = {}

    def _take(self, value: Any, place: Place, may_vary: bool = True) -> Any:
        if type(value) is Box and value.kind is dict:
            raise UntraceableError("it takes a dict only with the keys of an example, in order")
        if type(value) is Box:
            raise UntraceableError(f"it needs the length of a {value.kind.__name__}, which is free")
        if type(value) is Unknown:
            raise UntraceableError(f"it needs to know a value of the type {type_text(value.type)}")
        if type(value) is not Free:
            if id(value) in self.forms:
                self.symbols.tensors[place.key] = self.forms[id(value)]
            return super()._take(value, place, may_vary)
        if value.kind is int:
            self.symbols.ints[place.key] = value
            if not may_vary:
                self.guard(Op.HAS_TAG, place.register, Tag.INT)
                return self.symbols.of_int(place.key, place.register, 0)
        elif value.kind is not float or not may_vary:
            return self._scalar(self.symbols.hold(value), place, may_vary=False)
        self.symbols.history.expect_changes([place.key])
        number = self._scalar(value_of(value, self.symbols.assignment), place, may_vary=True)
        self.frees[id(number)] = value
        return number

    def fix_number(self, number: Number) -> Any:
        self.symbols.hold(self.frees[id(number)])
        return super().fix_number(number)


def is_only_text_for(value: Value, may_be_printed: bool) -> bool:
    """Whether it can reach nothing but the message of an error, or what is printed."""
    for user, _ in value.uses:
        if not isinstance(user, Node):
            return False
        traits = traits_of(user)
        ends_here = Trait.ONLY_RAISES in traits or (may_be_printed and Trait.OUTPUT in traits)
        blocks = (each.block for each in ancestry(user))
        if not (ends_here or any(each and always_raises(each) for each in blocks)):
            is_text = user.kind == kinds.TUPLE_CONSTRUCT or gives_text(user)
            if not (is_text and is_only_text_for(user.output, may_be_printed)):
                return False
    return True


def gives_text(node: Node) -> bool:
    return node.kind not in kinds.ALL and [each.type for each in node.outputs] == [types.STR]


def _only_restores_grad_mode(node: Node) -> bool:
    """Whether this `try` is what a script's `with no_grad()` has become."""
    users = [user for user, _ in node.outputs[0].uses]
    if not all(isinstance(user, Node) and user.kind == kinds.IF for user in users):
        return False
    handlers = [user.blocks[0] for user in users if isinstance(user, Node)]
    work = (each for block in handlers for each in block.walk() if each.kind not in _RERAISING)
    return all(map(always_raises, handlers)) and all(map(manages_grad_mode, work))


class PathRecorder(RollingRecorder):
    """If the program raises, the recording ends there, with a `Notice` that raises the same."""

    capture: FormCapture

    def __init__(self, capture: FormCapture, may_roll: bool) -> None:
        super().__init__(capture, may_roll)
        self.has_raised = False
        # How many placeholders are known to end in a notice.
        self.safe_placeholders = 0
        self._choices = capture.symbols
        self._stack: list[Frame] = []
        self._failing_stack: list[Frame] = []
        self._is_message = functools.cache(functools.partial(is_only_text_for, may_be_printed=True))
        self._is_outermost = True
        # The innermost node that has begun. Only an operator of Python's raises Python's errors.
        self._latest: Node | None = None

    def _call(self, function: Function, args: Sequence[Any]) -> Any:
        if not self._is_outermost:
            return super()._call(function, args)
        self._is_outermost, mode = False, GRAD_MODE.get()
        try:
            return super()._call(function, args)
        except (UntraceableError, LimitError, MemoryError, RecursionError):
            raise
        except Exception as error:
            raise_if_from_handler(error)
            is_fault = type(error) in (AssertionError, AttributeError, KeyError, TypeError)
            if isinstance(error, CompileError) or getattr(error, "_is_refusal", False):
                raise UntraceableError(str(error).partition("\n")[0]) from None
            if is_fault and not (self._latest and self._latest.kind.startswith("py::")):
                raise UntraceableError(f"recording it met a fault, {error!r}") from None
            GRAD_MODE.set(mode)
            self._end_with(error)
            return None

    def _end_with(self, error: Exception) -> None:
        is_ours = type(error).__module__ == "relight"
        class_ = nearest_builtin(error) if is_ours else type(error)
        text = str(error.args[0] if is_ours else error)
        if self._choices.has_guessed:
            text = _NUMERAL.sub("?", text)
        self._notify(Action.RAISE, [text], [class_])
        self.has_raised, self.safe_placeholders = True, len(self._choices.placeholders)
        for node in self.tracer.nodes:
            # Whatever else would have failed first, the call fails.
            node.must_run &= isinstance(node, (Check, Measure, Store))

    def _notify(self, action: Action, pieces: Sequence[Any], classes: Sequence[type] = ()) -> None:
        parts: list[Any] = []
        values: list[Any] = []
        for piece in pieces:
            split: list[Any] = _PLACEHOLDER.split(piece) if type(piece) is str else [None, piece]
            for position, part in enumerate(split):
                if position % 2:
                    known = (
                        self._choices.placeholders[int(part) :][:1]
                        if type(piece) is str
                        else [part]
                    )
                    parts += [Argument(len(values))] * len(known)
                    values += known
                elif part:
                    parts.append(part)
        self.outputs.append(Output(Notice(action, parts, classes, self._failing_stack), values))

    def _node(self, node: Node, inputs: list[Any], values: Environment, name: str) -> Sequence[Any]:
        if node.kind == kinds.TRY and not _only_restores_grad_mode(node):
            raise UntraceableError("it catches errors")
        count = len(self._stack)
        if node.kind in kinds.CALLS:
            self._stack += node.frames(name)
        elif not node.blocks:
            self._latest = node
        try:
            results = super()._node(node, inputs, values, name)
            if self._choices.has_guessed:
                raise UntraceableError("it depends on the exact values of a tensor")
            return results
        except Exception:
            if not node.blocks and self._latest is node:
                self._failing_stack = [*self._stack, *node.frames(name)]
            if node.kind == kinds.WITH and not sets_grad_mode(node):
                raise UntraceableError("it raises an error within a `with`") from None
            raise
        finally:
            del self._stack[count:]

    def _fix(self, number: Number) -> Any:
        size = size_operators.as_size(self.tracer.operand(number), self.capture.symbol_of)
        return super()._fix(number) if size is None else size

    def _operator(self, node: Node, inputs: list[Any]) -> Any:
        if node.kind in WARNINGS:
            return None
        if Trait.OUTPUT in traits_of(node):
            super()._operator(node, inputs)
            return self._print(node, self.outputs.pop().args)
        if gives_text(node) and _is_changing(inputs) and self._is_message(node.output):
            return self._format(node, inputs)
        return super()._operator(node, inputs)

    def _print(self, node: Node, args: list[Any]) -> None:
        values, gap, end = args[:3] if node.kind == "py::print" else (args, None, None)
        pieces = [piece for value in values for piece in (" " if gap is None else gap, value)]
        self._notify(Action.PRINT, [*pieces[1:], (end or "").removesuffix("\n")])

    def _format(self, node: Node, inputs: list[Any]) -> str:
        """A text with placeholders, so that no number is pinned for the sake of a message."""
        count = len(self._choices.placeholders)
        shown = [*map(self._with_placeholders, inputs)]
        self.safe_placeholders += len(self._choices.placeholders) - count
        try:
            text: str = operator_of(node).function(*shown)
        except (TypeError, ValueError):
            # A format for numbers does not take a placeholder.
            text = " ".join(map(str, shown[:1] if node.kind == "py::format" else shown))
        return text

    def _with_placeholders(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            items = [*map(self._with_placeholders, value)]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {key: self._with_placeholders(item) for key, item in value.items()}
        return _Placeholder(self._choices.placeholder(value)) if _is_changing(value) else value


class _Placeholder(str):
    def __repr__(self) -> str:
        return str(self)


def _is_changing(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)):
        return any(map(_is_changing, value.values() if isinstance(value, dict) else value))
    return type(value) is Symbolic or isinstance(value, Tensor)
