"""The state of compiling one function: its variables, and what is known of its values' types."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from relight import errors
from relight.errors import CompileError, UnsupportedError, an, raise_if_from_handler, suggestion
from relight.frontend.builder import Arguments
from relight.frontend.context import Context
from relight.frontend.python.core.flow import Belief, Binding, Flow, Label, PathEnded, Place, Scope
from relight.frontend.python.core.recursion import Recursion
from relight.frontend.python.inference import global_reads
from relight.frontend.python.inference.annotations import Annotations
from relight.frontend.python.inference.failures import raise_first_error
from relight.frontend.python.inference.program import Program, Unit
from relight.frontend.python.source.names import names_of
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Graph, Node, Value
from relight.ops.registry.table import overloads
from relight.types.python import ExceptionType, StaticType, VarTupleType
from relight.types.structural import BOOL, NEVER, NONE, Type, UnionType, alternatives, union
from relight.types.subtyping import is_subtype

if TYPE_CHECKING:
    from relight.frontend.python.core.loops import Protected


_UNBOUND = "cannot access local variable '{}' where it is not associated with a value"
_ATOMS = (bool, int, float, str, type(None))
_FOLDED = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "pos", "pow", "lshift", "rshift"),
    *("and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge", "__not__", "Bool", "bool", "len"),
    *("dtype_code", "index"),
)


class Test(NamedTuple):
    """What a bool says of the type of `subject`, when it is true and when it is false."""

    subject: Value
    if_true: Type
    if_false: Type


class MissingAttributeError(CompileError):
    def __init__(self, owner: object, name: str, at: errors.Label, help: str = "") -> None:
        super().__init__(f"`{owner}` has no attribute `{name}`", at, help=help)
        self.owner = owner
        self.name = name


def uncast(value: Value) -> Value:
    while isinstance(value.definer, Node) and value.definer.kind == kinds.CAST:
        value = value.definer.inputs[0]
    return value


class Compiler(Flow, Recursion):
    """The first argument, `c`, of every function that emits code."""

    def __init__(self, program: Program, unit: Unit, graph: Graph) -> None:
        definition = unit.definition

        def schemas(name: str) -> list[Any]:
            return [each.schema for each in overloads(name)]

        context = Context(definition.source, lambda name: None, schemas, program.runner)
        super().__init__(context, graph, definition.span(definition.node), program.facts)
        self.program = program
        self.unit = unit
        self.definition = definition
        self.names = names_of(definition.node)
        self.annotations = Annotations(program, definition)
        self.returned = Label()
        # Where `break` and `continue` go, the exception being handled, and the enclosing `try`s.
        self.loop_labels: list[tuple[Label, Label]] = []
        self.handling: Value | None = None
        self.protected: list[Protected] = []
        # What holds if the code being compiled raises `StopIteration`.
        self.stop_facts: list[Hashable] = [unit.stop_fact]
        # Whether this is the code of an inlined generator expression, and not of its consumer.
        self.is_in_generator_expression = False
        # The keys under which enclosing comprehensions keep their own variables, by name.
        self.aliases: dict[str, Hashable] = {}
        # Variables that a nested function shares, and the names taken from an enclosing one.
        self.cells: dict[Hashable, Value] = {}
        self.captured: set[str] = set()
        self.declared: dict[Hashable, Type] = {}
        self.result_bound: Type | None = None
        # The object under construction, in `__init__`.
        self.constructed: Value | None = None
        self.assigned_attributes: dict[str, errors.Span] = {}
        self.last_callee: Unit | None = None
        # Reads of attributes and items that run a call, so an earlier test cannot narrow them.
        self.computed: set[object] = set()
        self.tests: dict[Value, Test] = {}
        # The place that each value of the condition being compiled was read from.
        self.places: dict[Value, Place] = {}
        # For a tuple that was made from a list which nothing else holds, that list.
        self.tuple_sources: dict[Value, Value] = {}
        # For a tuple that TorchScript has as a list, the fact that the program treats it as one.
        self.list_facts: dict[Value, Hashable] = {}
        self.tuple_originals: dict[Value, tuple[Any, ...]] = {}
        # Tuples that a loop goes over with a copy of its body for each item.
        self.unrolled: set[Value] = set()
        # For a tuple that is a slice of a container of modules, the type of that container.
        self.sliced_from: dict[Value, Type] = {}
        self._variant: tuple[Hashable, ...] = ()

    def stable_key(self, purpose: object) -> Hashable:
        """A key for the code being compiled that is the same on every attempt, as facts need."""
        return self.unit.number, self._variant, self.span, purpose

    @contextmanager
    def variant(self, tag: Hashable) -> Iterator[None]:
        """Marks one copy of code that is compiled repeatedly, so that it learns its own types."""
        outer, self._variant = self._variant, (*self._variant, tag)
        try:
            yield
        finally:
            self._variant = outer

    @contextmanager
    def at(self, node: Any) -> Iterator[None]:
        outer, self.span = self.span, self.definition.span(node)
        try:
            yield
        finally:
            self.span = outer

    def fresh(self, least: Type, purpose: Hashable = "made") -> Type:
        """The type of a new list, dict or set, with all that will ever be put in it."""
        return self.facts.container(self.stable_key((purpose, type(least))), least)

    def static(self, value: Any, name: str = "") -> Value:
        return self.constant(
            value, StaticType(value, name or getattr(value, "__name__", repr(value)))
        )

    def op(self, name: str, *values: Value, result: Type | None = None) -> Value:
        """Calls an operator. `result` is for one whose schema leaves that to the frontend."""
        family = overloads(name)
        if name.startswith("py::") and len(family) == 1:
            schema, inputs = family[0].schema, list(values)
            outputs = [result or each.type for each in schema.returns]
        else:
            match, inputs = self.bind([each.schema for each in family], Arguments(values))
            schema, outputs = match.schema, match.results
        if name.partition("::")[2] in _FOLDED and all(value.is_constant for value in inputs):
            function = next(each.function for each in family if each.schema is schema)
            if folded := self._fold(function, inputs):
                return folded
        node = self.block.append(Node(name, inputs, outputs, self.span, schema))
        if any(each.alias and each.alias.is_written for each in schema.arguments):
            self.doubt("[")
            self.program.changed.add(inputs[0].type)
        return self.reachable(node.outputs[0]) if outputs else self.constant(None)

    def _fold(self, function: Callable[..., Any], inputs: Sequence[Value]) -> Value | None:
        args = [value.constant for value in inputs]
        if not all(isinstance(arg, _ATOMS) or hasattr(arg, "code") for arg in args):
            return None
        try:
            result = function(*args)
        except Exception as error:  # The operator must raise only when it is reached.
            raise_if_from_handler(error)
            return None
        return self.constant(result) if type(result) in _ATOMS else None

    def make_tuple(self, items: Sequence[Value]) -> Value:
        result = super().make_tuple(items)
        if not self.lenient.isdisjoint(items):
            self.lenient.add(result)
        return result

    def undeclared(self, owner: Type, name: str, known: Iterable[str]) -> MissingAttributeError:
        """The error for an attribute that a user's class lacks. `known` are names to suggest."""
        hint = suggestion(name, known) or f"initialise it in `__init__`, as `self.{name} = ...`"
        return MissingAttributeError(owner, name, errors.Label(self.span), hint)

    def reachable(self, value: Value) -> Value:
        """Ends the path if `value` is of the type that has no values."""
        if value.type is NEVER:
            self.refuse("items in a container that was empty when the function was compiled")
        return value

    def refuse(self, what: str) -> NoReturn:
        """Fails at run time in a way that the program cannot catch."""
        self.emit(kinds.UNSUPPORTED, (), ()).attributes.set("message", Kind.STRING, what)
        raise PathEnded

    def defer(self, error: CompileError) -> NoReturn:
        """Makes an error wait until its path is taken, unless no other path leads to a result."""
        error.at = error.at or errors.Label(self.span)
        self.unit.refusals.append(error)
        if isinstance(error, UnsupportedError):
            self.refuse(error.what)
        self.refuse(f"this path of `{self.definition.name}`: {error.message}")

    @contextmanager
    def deferring_errors(self) -> Iterator[None]:
        """Defers an error in what is compiled inside, or in a function that is called there."""
        mark, scope, events = self.mark(), self.scope.copy(), self.unit.events
        count, has_ended = len(events), False
        try:
            try:
                yield
            except PathEnded:
                has_ended = True
            for event in events[count:]:
                if isinstance(event, tuple):
                    raise_first_error(event[1], set(), [(event[0], self.unit)])
        except CompileError as error:
            del events[count:]
            self.roll_back(mark, scope)
            self.defer(error)
        if has_ended:
            raise PathEnded

    def fail(self, class_: type[Exception], message: str | Value | None) -> NoReturn:
        """Raises as Python would here."""
        given = [self.constant(message) if isinstance(message, str) else message]
        args = self.make_tuple(list(filter(None, given)))
        self.throw(
            self.op("py::new_exception", self.static(class_), args, result=ExceptionType(class_))
        )

    def fail_if(self, condition: Value, class_: type[Exception], message: str) -> None:
        self.when(condition, lambda: self.fail(class_, message))

    def throw(self, error: Value) -> NoReturn:
        if any(
            issubclass(p.python_class or object, StopIteration) for p in alternatives(error.type)
        ):
            self.note_stop_iteration()
            if self.is_in_generator_expression:
                self.fail_for_stop_iteration()
        self.op("py::raise", error)
        raise PathEnded

    def fail_for_stop_iteration(self) -> NoReturn:
        self.fail(RuntimeError, "generator raised StopIteration")

    def note_stop_iteration(self) -> None:
        for fact in self.stop_facts:
            self.facts.learn(fact)
        self.facts.settle()

    def negated(self, condition: Value) -> Value:
        result = self.op("aten::__not__", condition)
        if test := self.tests.get(condition):
            self.tests[result] = Test(test.subject, test.if_false, test.if_true)
        return result

    def key_of(self, name: str) -> Hashable:
        return self.aliases.get(name, name)

    def is_local(self, name: str) -> bool:
        return name in self.aliases or name in self.captured or name in self.names.locals

    def bind_variable(self, key: Hashable, value: Value | None) -> None:
        """Assigns a variable that lives in the graph, or with None, deletes it."""
        self.forget(key)
        self.scope.uncarried.pop(key, None)
        binding = Binding(value, value.type, self.span) if value else None
        if binding:
            self.scope.variables[key] = binding
        else:
            self.scope.variables.pop(key, None)
        for depth, block in enumerate(reversed(self.protected)):
            block.keep(key, binding, depth)

    def demand(self, key: Hashable, scope: Scope) -> None:
        """Makes the loops that assign a variable carry it, now that it turns out to be read."""
        for fact in scope.uncarried.get(key, ()):
            self.facts.learn(fact)
        self.facts.settle()

    def read_variable(self, key: Hashable, name: str = "") -> Value:
        self.demand(key, self.scope)
        binding = self.scope.variables.get(key)
        if binding is None and key in self.names.caught:
            # This may be only one copy of a `finally` clause, for a path that is never taken.
            self.fail(UnboundLocalError, _UNBOUND.format(name))
        if binding is None:
            raise self.error(f"`{name}` is read before it is assigned")
        if binding.is_set:
            self._require_set(name, binding, binding.is_set)
            self.scope.variables[key] = binding._replace(is_set=None, gap=None)
        return self.reachable(self.cast(binding.value, binding.type))

    def _require_set(self, name: str, binding: Binding, is_set: Value) -> None:
        gap = binding.gap
        if gap and gap[0] is self.block and all(n.kind != kinds.IF for n in self.nodes_since(gap)):
            raise CompileError(
                f"`{name}` is not defined on every path that gets here",
                errors.Label(self.span),
                [errors.Label(binding.span, "assigned in this branch, but not in all")],
                help="give it a value before the `if`, or in each branch",
            )
        self.fail_if(self.negated(is_set), UnboundLocalError, _UNBOUND.format(name))

    def forget(self, key: Hashable) -> None:
        """Drops what is believed of the places that a variable leads to."""
        beliefs = self.scope.beliefs
        self.scope.beliefs = {place: each for place, each in beliefs.items() if key not in place}
        self.places = {value: place for value, place in self.places.items() if key not in place}

    def doubt(self, step: str | None = None) -> None:
        """Marks beliefs as uncertain after a side effect: all, or those whose place has `step`."""
        self.unit.may_assign = True
        self.places = {v: place for v, place in self.places.items() if step and step not in place}
        for place, belief in self.scope.beliefs.items():
            if belief.is_certain and (step is None or step in place):
                self.scope.beliefs[place] = Belief(belief.type, False)

    def believe(self, place: Place | None, type_: Type) -> None:
        if place:
            self.scope.beliefs[place] = Belief(type_, True)

    def as_believed(self, value: Value, place: Place | None) -> Value:
        """`value`, just read from `place`, with what tests and assignments have shown of it."""
        if place is None or not isinstance(value.type, UnionType):
            return value
        self.places[uncast(value)] = place
        belief = self.scope.beliefs.get(place)
        if belief and belief.is_certain and is_subtype(belief.type, value.type):
            return self.reachable(self.cast(value, belief.type))
        if belief:
            self.lenient.add(value)
        return value

    def assume(self, condition: Value, is_true: bool, scope: Scope) -> None:
        if not (test := self.tests.get(condition)):
            return
        found, subject = test.if_true if is_true else test.if_false, uncast(test.subject)
        for key, binding in scope.variables.items():
            if uncast(binding.value) is subject:
                known = [part for part in alternatives(binding.type) if is_subtype(part, found)]
                is_narrower = is_subtype(found, binding.type)
                scope.variables[key] = binding._replace(type=found if is_narrower else union(known))
        if place := self.places.get(subject):
            scope.beliefs[place] = Belief(found, True)

    def has_type(self, value: Value, accepted: Sequence[Type], rest: Type | None = None) -> Value:
        """Whether `value` has one of the `accepted` types. If not, it is a `rest`."""
        rest = rest or union(part for part in alternatives(value.type) if part not in accepted)
        if [*accepted] != [NONE] or rest is NEVER:
            require_class(self, value)
        if not accepted or rest is NEVER:
            return self.constant(bool(accepted))
        if NONE in (rest, union(accepted)):
            result = self.op("aten::__is__", value, self.constant(None))
            result = self.op("aten::__not__", result) if rest is NONE else result
        else:
            node = self.emit(kinds.ISINSTANCE, [value], [BOOL])
            node.attributes.set("types", Kind.TYPES, accepted)
            node.attributes.set("by_contents", Kind.INT, 1)
            result = node.output
        self.tests[result] = Test(value, union(accepted), rest)
        return result

    def narrowed(self, value: Value, type_: Type, what: str) -> Value:
        """`value` as a `type_`, which is checked at run time. `what` is refused if it is not."""
        is_wrong = self.negated(self.has_type(value, alternatives(type_), value.type))
        self.when(is_wrong, lambda: self.refuse(what))
        return self.cast(value, type_)

    def must_split(self, value: Value) -> bool:
        return isinstance(value.type, UnionType) or (value.type is NONE and value in self.lenient)

    def split(self, value: Value, compile: Callable[[Value], Value | None]) -> Value:
        """Compiles an operation once for each type that `value` may have."""
        root, done, failures = self.block, Label(), list[CompileError]()
        # Saved code takes a tuple of any length down the branch for a list, if that comes first.
        parts = sorted(
            alternatives(value.type),
            key=lambda part: (part is not NONE, isinstance(part, VarTupleType)),
        )
        for position, part in enumerate(parts):
            yes, no = self.fork(self.has_type(value, [part], union(parts[position + 1 :])))
            assert yes
            self.resume(yes)
            with self.variant(part):
                self.reach(done, lambda part=part: self._arm(value, part, compile, failures))  # type: ignore[misc]
            if no:
                self.resume(no)
                self.flatten(root)
        if len(failures) == len(parts) and value.type is not NONE:
            raise failures[-1]
        result = self.land_with_value(done, root)
        if value in self.lenient and not result.is_constant:
            self.lenient.add(result)
        return result

    def _arm(
        self,
        value: Value,
        part: Type,
        compile: Callable[[Value], Value | None],
        failures: list[CompileError],
    ) -> Value:
        mark, scope = self.mark(), self.scope.copy()
        try:
            return compile(self.emit(kinds.CAST, [value], [part]).output) or self.constant(None)
        except CompileError as error:
            # What a handler may assume of the variables depends on where the exception came from.
            if value not in self.lenient and not self.handling:
                raise self.explained(error, value, part) from None
            failures.append(error)
            self.roll_back(mark, scope)
            if part is not NONE or isinstance(error, UnsupportedError):
                self.refuse(f"{an(part)} here: {error.message}")
            if isinstance(error, MissingAttributeError):
                self.fail(AttributeError, f"'NoneType' object has no attribute '{error.name}'")
            self.fail(TypeError, error.message)

    def explained(
        self, error: CompileError, value: Value, part: Type | None = None
    ) -> CompileError:
        """`error`, with how `value` came to have a type that does not do."""
        if value in self.conflicts:
            key, first, second = self.conflicts[value]
            labels = [errors.Label(each.span, f"`{each.type}` here") for each in (first, second)]
            return CompileError(
                f"`{key}` has a different type in each branch, and {error.message}",
                error.at,
                labels,
                help="give it one type, or tell them apart with `isinstance` before this use",
            )
        if not error.help and isinstance(value.type, UnionType):
            if part is NONE or (part is None and NONE in value.type.parts):
                error.help = f"this `{value.type}` may be None; test it first, with `is not None`"
            elif part:
                error.help = (
                    f"this `{value.type}` may be {an(part)}; test it first, with `isinstance`"
                )
        return error


def require_class(c: Compiler, value: Value) -> None:
    """Goes before a test that trusts the type of `value`, which may be a shared container's item.

    A call does not scan a large container, so Python may have put another type of item in it.
    """
    classes = [global_reads.item_class(part) for part in alternatives(value.type)]
    if value.is_constant or None in classes or c.definition.is_library or c.definition.is_internal:
        return
    if any(c.facts.holds(("shared item", class_)) for class_ in classes):
        names = " | ".join(class_.__name__ for class_ in classes if class_)
        c.op("py::require_class", value, c.constant(names))
