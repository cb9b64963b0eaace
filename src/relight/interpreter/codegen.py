"""Generates the Python function for one graph, with every overload already resolved."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from relight.interpreter import tasks
from relight.interpreter.expressions import expression, range_check
from relight.interpreter.gradient_use import touches_gradients
from relight.interpreter.templates import template_of
from relight.interpreter.tracking import resuming
from relight.interpreter.writer import FunctionWriter, tuple_display
from relight.ir import kinds
from relight.ir.function import Function, method_of, static_callee
from relight.ir.graph import Block, Node, User, Value, kept_output
from relight.ops.registry.growth import growth_of
from relight.tensor.budget import STEP_BYTES, admit, spend
from relight.types.nominal import ClassType
from relight.types.python import IteratorType
from relight.types.structural import TENSOR, AwaitType
from relight.values.footprint import ITEM_BYTES
from relight.values.futures import Await
from relight.values.objects import UNINITIALIZED

# From a callee, and whether it is called in a loop, to what should be called.
Link = Callable[[Function, bool], Callable[..., Any]]


class OsrHook(Protocol):
    """On-stack replacement: is offered a running loop from time to time, and may finish it.

    It gives the carried values after the last trip, in a tuple, or None to let Python go on.
    """

    reads: list[Value]

    def __call__(self, *inputs: Any) -> tuple[Any] | None: ...


FindOsrHook = Callable[[Function, Node], OsrHook]


def generate(
    function: Function, link: Link, find_osr_hook: FindOsrHook | None, is_metered: bool
) -> Callable[..., Any]:
    """`link` gives the callable for a callee, and is asked when that is first called."""
    return _Generator(function, link, find_osr_hook, is_metered).finish()


class _Generator:
    def __init__(
        self, function: Function, link: Link, find_osr_hook: FindOsrHook | None, is_metered: bool
    ) -> None:
        self._is_metered = is_metered
        self._find_osr_hook = find_osr_hook
        self._function = function
        self._name = function.display_name
        self._link = link
        self._writer = FunctionWriter()
        self._names: dict[Value, str] = {}
        self._loop_depth = 0

    def finish(self) -> Callable[..., Any]:
        graph = self._function.graph
        parameters = self._define(graph.parameters)
        self._block(graph)
        self._writer.line(f"return {self._names[graph.returns[0]]}")
        return self._writer.finish(parameters)

    def _define(self, values: Sequence[Value]) -> list[str]:
        names = [self._writer.fresh_name() for _ in values]
        self._names.update(zip(values, names))
        return names

    def _read(self, values: Sequence[Value]) -> list[str]:
        return [self._names[value] for value in values]

    def _move(self, targets: Sequence[str], sources: Sequence[str]) -> None:
        if targets:
            self._writer.line(f"{', '.join(targets)} = {', '.join(sources)}")

    def _mark(self, node: Node) -> None:
        self._writer.mark(node, self._name)

    def _block(self, block: Block, given: Sequence[Value] = ()) -> list[Value]:
        """It frees what is `given` too. Gives what is left to free once its results are moved."""
        dying = _last_uses(block, given)
        self._free(dying.get(None, ()))
        if self._is_metered:
            self._writer.line(
                self._writer.call(spend, str(STEP_BYTES + ITEM_BYTES * len(block.nodes)))
            )
        for node in block.nodes:
            if node.kind == kinds.CONSTANT:
                self._names[node.output] = self._writer.bind(node.output.constant)
            else:
                self._free(self._node(node, dying.get(node, [])))
        return dying.get(block, [])

    def _branch(self, block: Block, outputs: Sequence[str], given: Sequence[Value] = ()) -> None:
        left = self._block(block, given)
        self._move(outputs, self._read(block.returns))
        self._free(left)

    def _free(self, values: Sequence[Value]) -> None:
        if values:
            self._writer.line(f"del {', '.join(self._read(values))}")

    def _node(self, node: Node, dying: list[Value]) -> list[Value]:
        """Gives those of the values `dying` here that it has not freed itself."""
        writer, inputs = self._writer, self._read(node.inputs)
        if node.kind in kinds.CALLS:
            # The callee gets the only reference, so that it can free its argument early.
            inputs = [
                f"({name}, {name} := None)[0]"
                if value in dying and inputs.count(name) == 1
                else name
                for value, name in zip(node.inputs, inputs)
            ]
        match node.kind:
            case kinds.UNINITIALIZED:
                self._names[node.output] = writer.bind(UNINITIALIZED)
            case kinds.IF:
                self._if(node, inputs[0], [each for each in dying if each.definer is not node])
                return [each for each in dying if each.definer is node]
            case kinds.LOOP:
                starts = [v for v in dying if v in node.inputs and not _is_read_within(v, node)]
                self._loop(node, inputs, starts)
                return [each for each in dying if each not in starts]
            case kinds.WITH:
                self._with(node, inputs[0])
            case kinds.TRY:
                self._try(node)
            case kinds.KEEP:
                self._move([self._names[kept_output(node)]], inputs)
            case "py::next":
                (is_found, item), none = self._define(node.outputs), writer.bind(UNINITIALIZED)
                self._mark(node)
                writer.line(f"{is_found} = ({item} := next({inputs[0]}, {none})) is not {none}")
            case kinds.YIELD:
                self._mark(node)
                writer.line(f"yield {inputs[0]}")
            case _:
                if self._is_metered:
                    self._meter(node, inputs)
                line = self._expression(node, inputs)
                targets = self._define(node.outputs)
                unpacks = len(targets) > 1 or node.kind in (kinds.LIST_UNPACK, kinds.TUPLE_UNPACK)
                if targets:
                    line = f"{tuple_display(targets) if unpacks else targets[0]} = {line}"
                self._mark(node)
                writer.line(line)
                if check := range_check(writer, node, targets):
                    self._mark(node)
                    writer.line(check)
        return dying

    def _meter(self, node: Node, inputs: list[str]) -> None:
        writer = self._writer
        if growth := growth_of(node):
            self._mark(node)
            writer.line(writer.call(spend, writer.call(growth, *inputs)))
        elif node.schema and not template_of(node):
            self._mark(node)
            writer.line(writer.call(admit, *inputs))

    def _if(self, node: Node, condition: str, dying: list[Value]) -> None:
        outputs = self._define(node.outputs)
        for header, block in zip((f"if {condition}:", "else:"), node.blocks):
            with self._writer.suite(header):
                self._branch(block, outputs, dying)

    def _try(self, node: Node) -> None:
        writer, (body,) = self._writer, node.blocks
        has_failed, error, *rest = outputs = self._define(node.outputs)
        self._move(outputs, ["False", *[writer.bind(UNINITIALIZED)] * (len(outputs) - 1)])
        with writer.suite("try:"):
            self._branch(body, rest[len(rest) - len(body.returns) :])
        with writer.suite("except BaseException as caught:"):
            self._move([has_failed, error], ["True", "caught"])

    def _loop(self, node: Node, inputs: list[str], dying: list[Value]) -> None:
        writer, (body,) = self._writer, node.blocks
        most_trips, *initial = inputs
        index, *carried = self._define(body.parameters)
        state = [writer.fresh_name(), *carried]
        self._move(state, initial)
        self._free(dying)
        with writer.suite(f"for {index} in range({most_trips}):"):
            writer.line(f"if not {state[0]}: break")
            if self._find_osr_hook:
                osr_hook = self._find_osr_hook(self._function, node)
                offer = writer.call(
                    osr_hook, index, most_trips, *state, *self._read(osr_hook.reads)
                )
                # This line has no place in the call stack, since the hook's errors have their own.
                with writer.suite(f"if not {index} & ({index} - 1) and (taken := {offer}):"):
                    writer.line(f"{tuple_display(carried)} = taken[0]")
                    writer.line("break")
            self._loop_depth += 1
            left = self._block(body)
            self._loop_depth -= 1
            self._move(state, self._read(body.returns))
            self._free([value for value in left if value.definer is not body])
        self._names.update(zip(node.outputs, carried))

    def _with(self, node: Node, manager: str) -> None:
        writer, (body,), owner = self._writer, node.blocks, node.inputs[0].type
        assert isinstance(owner, ClassType)
        enter, leave = (self._callee(method_of(owner, name)) for name in ("__enter__", "__exit__"))
        self._mark(node)
        self._move(self._define(body.parameters), [f"{enter}({manager})"])
        with writer.suite("try:"):
            self._branch(body, self._define(node.outputs))
        with writer.suite("finally:"):
            self._mark(node)
            writer.line(f"{leave}({manager}, None, None, None)")

    def _callee(self, function: Function) -> str:
        """An expression that links `function` when first reached, and keeps it in a global."""
        link, namespace, in_loop = self._link, self._writer.namespace, self._loop_depth > 0
        name = self._writer.fresh_name()
        namespace[name] = None

        def linked() -> Callable[..., Any]:
            target = namespace[name] = link(function, in_loop)
            return target

        return f"({name} or {self._writer.call(linked)})"

    def _expression(self, node: Node, inputs: list[str]) -> str:
        bind, call = self._writer.bind, self._writer.call
        match node.kind:
            case kinds.CALL_FUNCTION | kinds.CALL_METHOD:
                if callee := static_callee(node):
                    return f"{self._callee(callee)}({', '.join(inputs)})"
                method = call(method_of, f"{inputs[0]}.type", bind(node.name))
                linked = call(self._link, method, bind(self._loop_depth > 0))
                return f"{linked}({', '.join(inputs)})"
            case kinds.FORK:
                task = self._function.forked(node)
                start = Await if isinstance(node.output.type, AwaitType) else tasks.fork
                return call(start, bind(task.schema.result), self._callee(task), *inputs)
            case kinds.GENERATOR:
                task = self._function.forked(node)
                body = _Generator(task, self._link, self._find_osr_hook, self._is_metered)
                # Makes it a generator even if every `yield` of the source is dead code.
                body._writer.line("if False: yield")
                steps = call(body.finish(), *inputs)
                return call(resuming, steps) if touches_gradients(task) else steps
        return expression(self._writer, node, inputs)


def _is_worth_freeing(value: Value) -> bool:
    type_ = value.type
    if type_ is TENSOR:
        return True
    if isinstance(type_, IteratorType):
        # CPython closes a generator that has no name as soon as its loop is left.
        return not value.name and isinstance(value.definer, Node)
    parts = list(type_.walk()) if type_.parts else []
    return TENSOR in parts and not any(isinstance(part, IteratorType) for part in parts)


def _ancestors(user: User | None) -> Iterator[User]:
    """Itself, and then each block and node that it is within."""
    while user:
        yield user
        assert isinstance(user, (Node, Block))
        user = user.block if isinstance(user, Node) else user.owner


def _is_read_within(value: Value, node: Node) -> bool:
    return any(user is not node and node in _ancestors(user) for user, _ in value.uses)


def _last_uses(block: Block, given: Sequence[Value]) -> dict[User | None, list[Value]]:
    """The tensors that can be freed after each node, so that activations do not pile up.

    They are those that the block defines, and those `given` to it. The ones that it returns are
    listed under the block, and the ones that it never reads under None.
    """
    order: dict[User, int] = {user: i for i, user in enumerate([*block.nodes, block])}

    def place(user: User) -> User | None:
        return user if user in order else next((a for a in _ancestors(user) if a in order), None)

    made = (
        value
        for node in block.nodes
        if node.kind not in (kinds.CONSTANT, kinds.UNINITIALIZED, kinds.GET_ATTR)
        for value in node.outputs
    )
    dying: dict[User | None, list[Value]] = {}
    for value in filter(_is_worth_freeing, (*block.parameters, *given, *made)):
        users = [each for user, _ in value.uses if (each := place(user))]
        unused = value.definer if value.definer is not block and value.definer in order else None
        dying.setdefault(max(users, key=order.__getitem__, default=unused), []).append(value)
    return dying
