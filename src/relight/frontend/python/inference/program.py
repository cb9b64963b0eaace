"""One entry point and all that it calls, each function compiled for the types that it is given."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType
from typing import Any, Protocol, TypeVar

import relight.ops.python  # noqa: F401
from relight.errors import CompileError, LimitError, Span, UnsupportedError
from relight.frontend.python.inference.annotations import bounds_of
from relight.frontend.python.inference.classes import Classes
from relight.frontend.python.inference.facts import Facts, Restart, least_type, require_finite
from relight.frontend.python.inference.failures import first_error, raise_first_error
from relight.frontend.python.inference.global_reads import GlobalReads, Varies
from relight.frontend.python.inference.module_types import Blueprint, ModuleTypes
from relight.frontend.python.source.definitions import Definition, definition_of
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Graph, Node
from relight.passes.autocast import apply_autocast
from relight.passes.autocast_policies import EAGER
from relight.passes.dead_code import remove_dead_code
from relight.tensor.core import Tensor
from relight.types.nominal import EnumType
from relight.types.schema import Argument, Schema
from relight.types.structural import ANY, NEVER, NONE, Type, UnionType
from relight.values.instances import InstanceType
from relight.values.objects import Object

T = TypeVar("T")

_MOST_ATTEMPTS = 2000
# Of one function on the chain of calls, each for other types.
_MOST_NESTED_VERSIONS = 20
# Each call being compiled takes dozens of Python frames, and a new thread starts again from none.
_CALLS_PER_THREAD = 6


class Host(Protocol):
    """What the compiler needs from the layers above."""

    def run(self, function: Function, args: tuple[Any, ...]) -> Any: ...

    def to_runtime(self, value: Any, type_: Type) -> Any: ...

    def python_call(
        self, function: Callable[..., Any], names: Sequence[str], schema: Schema
    ) -> Callable[..., Any]:
        """Wraps an ignored function. The last of its values go by the keywords in `names`."""

    def remote_call(
        self, method: str | None, names: Sequence[str], result: Type
    ) -> Callable[..., Any]:
        """Takes a function or a module, and arguments as `python_call` does. Gives an `RRef`."""

    def remote_result(self, type_: Type) -> Callable[..., Any]:
        """Takes an `RRef` and a timeout, and gives its value."""

    def rewrap(self, value: Object) -> Any:
        """The caller's handle to an object of a loaded module."""

    def unwrap(self, value: Any) -> Any:
        """The function behind a script, the object behind a loaded module, or else `value`."""


class Unit:
    """One function, for one list of argument types. A closure's own object comes first."""

    def __init__(
        self,
        program: Program,
        definition: Definition,
        types: Sequence[Type],
        lenient: Sequence[bool],
        number: int,
    ) -> None:
        self.definition = definition
        self.types = types
        self.lenient = lenient
        self.number = number
        self.graph = Graph()
        self.result: Type = NEVER
        self.is_lenient = False
        # The bool that it always returns, such as that of a test for `is_scripting()`.
        self.verdict: bool | None = None
        # Whether a call may change an attribute or an item that the caller has narrowed.
        self.may_assign = False
        self.attributes_read: set[str] = set()
        self.initialised: frozenset[str] = frozenset()
        # The function's errors and calls, in source order.
        self.events: list[CompileError | tuple[Span, Unit]] = []
        # The errors that wait until their paths are taken, as those in PyTorch's source do.
        self.refusals: list[CompileError] = []
        # The modules that it has captured and cannot reach. It takes them after its arguments.
        self.borrowed: list[Blueprint] = []
        # Whether it has a statement that the program omits.
        self.is_partial = False
        # The fact that it, or a function that it calls, raises `StopIteration`.
        self.stop_fact = number, "raises StopIteration"
        self.is_done = self.is_abandoned = self.is_recursive = False
        self.function = Function(
            definition.name, self._schema, lambda _: self.graph, program.runner
        )

    def _schema(self) -> Schema:
        arguments = tuple(Argument(value.name, value.type) for value in self.graph.parameters)
        return Schema(self.definition.name, arguments, (Argument("", self.result),))


class Program:
    """`type_names` has classes that annotations may name although no scope holds them.

    `compile_once` makes one attempt at a unit. `entry_points.new_program` supplies it.
    """

    def __init__(
        self,
        host: Host,
        type_names: Mapping[str, Any],
        varies: Varies,
        compile_once: Callable[[Program, Unit], None],
    ) -> None:
        self._compile_once = compile_once
        self.host = host
        self.runner = host.run
        self.type_names = dict(type_names)
        self.facts = Facts()
        self.globals = GlobalReads(varies)
        self.classes = Classes(self)
        self.modules: ModuleTypes | None = None
        self.is_reading_python_signature = False
        # Python objects in the graphs, to be converted once their types are final.
        self.constants: list[tuple[Node, Any]] = []
        # The types of the containers and objects that the program changes.
        self.changed: set[Type] = set()
        # For finding further errors: statements to leave out, and whether each ends its path.
        self.omitted: Mapping[ast.stmt, bool] = {}
        self.units: dict[Hashable, Unit] = {}
        self._memo: dict[object, Any] = {}
        self._stack: list[Unit] = []
        self._numbers = itertools.count()
        self._attempts = 0
        self._unbound: Any = None

    def start_again(self, varies: Varies, kept: Collection[InstanceType]) -> None:
        """Forgets the code and the globals. Objects of the `kept` types exist, so those stay."""
        self.globals, self.changed, self._attempts = GlobalReads(varies), set(), 0
        # Enums and named tuples in those objects keep their types too.
        self._memo = {key: v for key, v in self._memo.items() if isinstance(v, (EnumType, type))}
        self.classes.keep_only(kept)

    def once(self, key: object, make: Callable[[], T]) -> T:
        """Memoises `make`, for what has to stay the same object from one attempt to the next."""
        if key not in self._memo:
            self._memo[key] = make()
        result: T = self._memo[key]
        return result

    def definition(self, function: FunctionType) -> Definition:
        definition = self.once(function, lambda: definition_of(function))
        if self._unbound and function.__module__ == self._unbound.__module__:
            definition.itself = self._unbound
        return definition

    def is_compiling(self, function: FunctionType) -> bool:
        return any(unit.definition is self.definition(function) for unit in self._stack)

    def binds(self, target: Any) -> None:
        """Says that a function or a class is about to get its name, from a decorator."""
        self._unbound = target

    def compile(self, entry_points: Callable[[], Sequence[Unit]]) -> Sequence[Unit]:
        """Compiles until no fact widens any more. Raises the first error that then remains."""
        while True:
            self.facts.forget_readers()
            self.units.clear()
            self.constants.clear()
            self.classes.forget_specials()
            try:
                roots = entry_points()
                break
            except Restart:
                self._count_attempt()
            except RecursionError:
                raise LimitError("the program's expressions are nested too deeply") from None
        seen: set[Unit] = set()
        for root in roots:
            raise_first_error(root, seen)
        self._finish()
        return roots

    def _count_attempt(self) -> None:
        self._attempts += 1
        if self._attempts > _MOST_ATTEMPTS:
            raise LimitError(f"the program's types did not settle in {_MOST_ATTEMPTS} attempts")

    def specialise(
        self,
        definition: Definition,
        types: Sequence[Type],
        lenient: Sequence[bool] = (),
        lends_modules: bool = False,
    ) -> Unit:
        """With `lends_modules`, the caller passes those that the unit has `borrowed`."""
        unit = self._unit(definition, types, tuple(lenient) or (False,) * len(types))
        if unit.borrowed and not lends_modules:
            title = unit.borrowed[0].outline.class_.__name__
            raise UnsupportedError(
                f"calling `{definition.name}` from outside the `{title}` that it has captured",
                help="call the module that holds both",
            )
        return unit

    def _unit(
        self, definition: Definition, types: Sequence[Type], lenient: tuple[bool, ...]
    ) -> Unit:
        key = definition, tuple(types), lenient
        if known := self.units.get(key):
            known.is_recursive |= not known.is_done
            return known
        for type_ in types:
            require_finite(type_)
        if sum(unit.definition is definition for unit in self._stack) > _MOST_NESTED_VERSIONS:
            raise CompileError(
                f"`{definition.name}` calls itself with other types each time",
                help="make what it passes on keep one type, as a list does",
            )
        unit = Unit(self, definition, types, lenient, self.once(key, self._numbers.__next__))
        self.units[key], caller = unit, self.facts.reader
        self._stack.append(unit)
        try:
            if len(self._stack) % _CALLS_PER_THREAD:
                self._compile_unit(unit)
            else:
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(self._compile_unit, unit).result()
        except BaseException:
            unit.is_abandoned = True
            del self.units[key]
            raise
        finally:
            self._stack.pop()
            self.facts.reader = caller
        return unit

    def _compile_unit(self, unit: Unit) -> None:
        while not unit.is_done:
            self.facts.reader, unit.events, unit.refusals, unit.borrowed = unit, [], [], []
            try:
                self._compile_once(self, unit)
                unit.is_done = True
            except Restart as restart:
                others = restart.readers - {unit}
                if any(not getattr(reader, "is_abandoned", False) for reader in others):
                    # A finished callee may call this unit, which is about to be dropped.
                    restart.readers |= {None} if unit.is_recursive else set()
                    raise
                self._count_attempt()

    def _finish(self) -> None:
        self.classes.finish()
        for node, value in self.constants:
            if node.block and node.output.type == self.facts.refreshed(node.output.type):
                converted = self.host.to_runtime(value, node.output.type)
                kind = Kind.TENSOR if isinstance(converted, Tensor) else Kind.VALUE
                node.attributes.set("value", kind, converted)
        for unit in self.units.values():
            if unit.graph.has(kinds.AUTOCAST) and first_error(unit) is None:
                apply_autocast(unit.graph, EAGER)
        for unit in self.units.values():
            if not any(isinstance(event, CompileError) for event in unit.events):
                for graph in (unit.graph, *unit.graph.subgraphs()):
                    remove_dead_code(graph)


class PartialResultError(CompileError):
    """Follows from an omitted statement, and is no fault of the code that it is raised for."""


def result_of(program: Program, unit: Unit) -> Type:
    """The result type of a unit. For a recursive call, that is what is known so far."""
    if unit.is_partial:
        return _declared_result(program, unit)
    return unit.result if unit.is_done else program.facts.get((unit.number, "result"))


def _declared_result(program: Program, unit: Unit) -> Type:
    """The annotated result stands in for the inferred one, if no narrower type could be meant."""
    is_initialiser = unit.definition.name.endswith(".__init__")
    bound = NONE if is_initialiser else bounds_of(program, unit.definition).get("return", ANY)
    exact = least_type(program.facts, bound, (unit.number, "declared"))
    if any(part is NEVER or isinstance(part, UnionType) for part in exact.walk()):
        raise PartialResultError(f"the result of `{unit.definition.name}` is not known")
    return exact
