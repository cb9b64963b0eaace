"""Writes the body of one function: its nodes, branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

from relight.bridge.eager.nodes import node_template
from relight.bridge.eager.scope import Scope
from relight.bridge.eager.statements import UNPACKING, StatementWriter
from relight.bridge.eager.survey import is_generated, is_held, is_module
from relight.bridge.eager.syntax import Expression, template
from relight.bridge.eager.variables import is_temporary
from relight.ir import kinds
from relight.ir.graph import UNBOUNDED, Block, Graph, Node, Value, kept_output
from relight.types.python import StaticType

_LONGEST_INLINED = 60
_TIMELESS = (kinds.LIST_CONSTRUCT, kinds.TUPLE_CONSTRUCT, "prim::dtype", "prim::device")


def _is_true(value: Value) -> bool:
    return value.is_constant and value.constant is True


def _as_expression(test: Expression, target: str, suites: list[list[str]]) -> Expression | None:
    """For a branch that does no more than choose between two short expressions."""
    texts = [suite[0].lstrip() for suite in suites if len(suite) == 1]
    if len(texts) < 2 or not all(text.startswith(f"{target} = ") for text in texts):
        return None
    first, second = (Expression.parse(text.removeprefix(f"{target} = ")) for text in texts)
    if first.text == "True":
        form = "{0} or {2}"
    elif second.text == "False":
        form = "{0} and {1}"
    else:
        form = "{1} if {0} else {2}"
    result = template(form).fill([test, first, second])
    return result if len(result.text) <= _LONGEST_INLINED else None


class BodyWriter(StatementWriter):
    """`home` is the expression for the module that has the function's constants and device."""

    def __init__(self, scope: Scope, graph: Graph, parameters: Sequence[str], home: str) -> None:
        super().__init__(scope.taken, home)
        self._scope = scope
        self._known.update(zip(graph.parameters, map(Expression, parameters)))
        # The modules, whose attributes can be read at any time unless something assigns them.
        self._steady = {value for value in graph.parameters if is_module(value.type)}
        with self._variables.within(graph):
            for value, name in zip(graph.parameters, parameters):
                self._variables.hold(
                    name, None if value in self._steady or name == "self" else value
                )
            if self._nodes(graph, []):
                (result,) = self._operands(graph.returns)
                if result.text != "None" or not (self.lines or self._pending):
                    self._line(f"return {result.text}")
                self._flush()

    def _nodes(self, block: Block, targets: Sequence[str]) -> bool:
        """Whether the end can be reached."""
        for node in block.nodes:
            if node.kind in kinds.RAISING:
                self._line(f"raise {self._filled(node_template(self._scope, node), node).text}")
                return False
            if node.kind == kinds.IF:
                is_last = node is block.nodes[-1] and node.outputs == list(block.returns)
                self._if(node, targets if is_last and len(targets) == len(node.outputs) else [])
            else:
                self._node(node)
        return True

    def _body(self, block: Block, targets: Sequence[str], skipped: int = 0) -> None:
        if self._nodes(block, [] if skipped else targets):
            sources = self._operands(block.returns[skipped:])
            self._flush()
            self._assign(targets, sources)

    def _node(self, node: Node) -> None:
        match node.kind:
            case kinds.CONSTANT:
                self._known[node.output] = self._constant(node.output)
            case kinds.UNINITIALIZED:
                self._known[node.output] = Expression("None")
            case kinds.LOOP:
                self._loop(node)
                for name in self._variables.finished_iterators(node):
                    self._line(f"del {name}")
            case kinds.WITH:
                self._with(node)
            case kinds.TRY:
                self._try(node)
            case kinds.KEEP:
                self._assign([self._known[kept_output(node)].text], self._operands(node.inputs))
            case kinds.YIELD:
                self._line(f"yield {self._operands(node.inputs)[0].text}")
            case _:
                self._simple(node, node_template(self._scope, node))

    def _constant(self, value: Value) -> Expression:
        if is_held(value):
            return Expression(f"{self._home}.{self._scope.constant_name(value.constant)}")
        if isinstance(value.type, StaticType):
            return Expression(self._scope.bind(value.constant))
        found = self._scope.value(value.constant)
        if isinstance(value.constant, tuple):
            return found._replace(text=self._scope.record(value.type, found.text))
        return found

    def _simple(self, node: Node, text: str) -> None:
        is_attribute = node.kind == kinds.SET_ATTR and is_generated(node.inputs[0].type)
        if is_attribute or (
            text.startswith("_set_item({0}, {1}") and not any(v.uses for v in node.outputs)
        ):
            last = len(node.inputs) - 1
            # Python evaluates what is assigned first.
            *owner, value = self._operands(node.inputs, [last, *range(last)])
            target = template(text if is_attribute else "{0}[{1}]").fill(owner)
            self._line(f"{target.text} = {value.text}")
            return
        if node.kind in _TIMELESS and self._timeless.issuperset(self._pending.keys() & node.inputs):
            self._timeless.add(node.output)
        self._result(node, self._filled(text, node))

    def _result(self, node: Node, expression: Expression) -> None:
        if len(node.outputs) > 1 or node.kind in UNPACKING:
            self._flush()
            targets = [self._define(value) if value.uses else "_" for value in node.outputs]
            unpacked = ", ".join(targets) if len(targets) > 1 else f"[{''.join(targets)}]"
            self._line(f"{unpacked} = {expression.text}")
        elif not node.outputs or not node.output.uses:
            if not expression.text.isidentifier():
                self._line(expression.text)
        elif self._is_steady(node, expression):
            self._known[node.output] = expression
        elif self._is_inlined(node, expression):
            self._pending[node.output] = expression
        else:
            self._flush()
            self._assign([self._define(node.output)], [expression])

    def _is_steady(self, node: Node, expression: Expression) -> bool:
        """Whether the expression means the same wherever the value is used."""
        if node.kind == kinds.GET_ATTR and node.inputs[0] in self._steady:
            survey = self._scope.survey
            if (node.inputs[0].type, node.name) not in survey.assigned and not survey.calls_python:
                if is_module(node.output.type):
                    self._steady.add(node.output)
                return True
        return expression.text in ("None", "True", "False") or self._variables.is_outer(
            expression.text
        )

    def _is_inlined(self, node: Node, expression: Expression) -> bool:
        (user, _), *others = node.output.uses
        if others or (user is not node.block and getattr(user, "block", None) is not node.block):
            return False
        is_short = len(expression.text) <= _LONGEST_INLINED
        # Saved code makes up names for these.
        has_made_up_name = node.kind in (kinds.GET_ATTR, kinds.LIST_CONSTRUCT)
        is_nameless = is_temporary(node.output) or has_made_up_name
        return user is node.block or (is_short and is_nameless)

    def _if(self, node: Node, given: Sequence[str]) -> None:
        """With `given`, its results are those of the block around it, and go straight there."""
        (test,) = self._operands(node.inputs)
        self._flush()
        targets = given or [self._define(value) for value in node.outputs]
        self._known.update(zip(node.outputs, map(Expression, targets)))
        suites = []
        for block in node.blocks:
            start = len(self.lines)
            with self._suite("", block):
                self._body(block, targets)
            suites.append(self.lines[start + 1 :])
            del self.lines[start:]
        then, otherwise = suites
        if len(targets) == 1 and not given and (choice := _as_expression(test, targets[0], suites)):
            self._result(node, choice)
            return
        test = test.inside("bool") or test
        nothing = [f"{self._indent}    pass"]
        if then == nothing and otherwise != nothing:
            then, otherwise, test = otherwise, then, template("not {0}").fill([test])
        self._line(f"if {test.text}:")
        self.lines += then
        outermost = [line.lstrip() for line in otherwise if line[len(self._indent) + 4] != " "]
        if outermost[0].startswith("if ") and all(
            x.startswith(("elif ", "else:")) for x in outermost[1:]
        ):
            self.lines += [f"{self._indent}el{outermost[0]}", *(line[4:] for line in otherwise[1:])]
        elif otherwise != nothing:
            self.lines += [f"{self._indent}else:", *otherwise]

    def _loop(self, node: Node) -> None:
        (body,), (most_trips, starts, *_) = node.blocks, node.inputs
        has_test = not (_is_true(starts) and _is_true(body.returns[0]))
        is_simple = not has_test and not node.outputs
        # The count is evaluated after the carried values have been assigned.
        count, *initial = self._operands(
            node.inputs, None if is_simple else range(1, len(node.inputs))
        )
        self._flush()
        carried = [self._define(value, within=True) for value in node.outputs]
        if count.text in carried:
            self._line(f"{(name := self._variables.fresh('count'))} = {count.text}")
            count = Expression(name)
        goes_on = [self._variables.fresh("goes_on")] if has_test else []
        skipped = 0 if has_test else 1
        self._assign([*goes_on, *carried], initial[skipped:])
        index, *parameters = body.parameters
        is_endless = most_trips.is_constant and most_trips.constant == UNBOUNDED and not index.uses
        hint = "i" if is_temporary(index) else index.name
        name = self._variables.fresh(hint) if index.uses else "_"
        self._known.update(zip((index, *parameters), map(Expression, (name, *carried))))
        if is_endless:
            header = f"while {goes_on[0] if goes_on else True}:"
        else:
            header = f"for {name} in range({count.text}):"
        with self._suite(header, body):
            if goes_on and not is_endless:
                with self._suite(f"if not {goes_on[0]}:"):
                    self._line("break")
            self._body(body, [*goes_on, *carried], skipped)

    def _with(self, node: Node) -> None:
        (manager,), (body,) = self._operands(node.inputs), node.blocks
        self._flush()
        targets, (entered,) = [self._define(value) for value in node.outputs], body.parameters
        name = self._variables.fresh(entered.name or "entered") if entered.uses else ""
        self._known[entered] = Expression(name)
        binding = f" as {name}" if name else ""
        with self._suite(f"with _entered({manager.text}){binding}:", body):
            self._body(body, targets)

    def _try(self, node: Node) -> None:
        self._flush()
        (body,), caught = node.blocks, self._variables.fresh("caught")
        has_failed, error, *rest = outputs = [self._variables.fresh("kept") for _ in node.outputs]
        self._known.update(zip(node.outputs, map(Expression, outputs)))
        self._line(f"{', '.join(outputs)} = False{', None' * len(outputs[1:])}")
        with self._suite("try:", body):
            self._body(body, rest[len(rest) - len(body.returns) :])
        with self._suite(f"except BaseException as {caught}:"):
            self._line(f"{has_failed}, {error} = True, {caught}")
