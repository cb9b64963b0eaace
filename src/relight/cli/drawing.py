"""Draws a graph's flow of data, through Graphviz.

Constants, lists of them and chains of attribute reads are written where they are used, since
otherwise they would be most of the boxes.
"""

from __future__ import annotations

import itertools
import subprocess
from collections.abc import Iterable, Iterator

from relight.api.objects.descriptions import value_text
from relight.errors import Error, LimitError, printable
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, Node, Value
from relight.types.nominal import type_text
from relight.types.schema import Argument

# Graphviz takes minutes over many more, and nobody could read the result.
_MOST_BOXES = 1500
# Above so many, curved edges and an exact layout take it most of a minute.
_MANY_BOXES, _HASTE = 500, "graph [splines=line, nslimit=4]"
_MOST_CHARACTERS = 48
_STYLE = """\
graph [fontname=Helvetica, fontsize=12, labelloc=t, ranksep=0.3, nodesep=0.3, newrank=true]
node [fontname=Helvetica, fontsize=11, shape=box, style="filled,rounded", color="#667085",
  fillcolor="#eef2f7", height=0.3]
edge [fontname=Helvetica, fontsize=9, color="#667085", fontcolor="#475467", arrowsize=0.7]"""
_INPUT, _OUTPUT, _CONTROL, _CALL, _EFFECT = "#d1fadf", "#fef0c7", "#e9d7fe", "#d1e9ff", "#fee4e2"
_COLOURS = {
    **dict.fromkeys((kinds.IF, kinds.LOOP, kinds.WITH), _CONTROL),
    **dict.fromkeys((kinds.CALL_METHOD, kinds.CALL_FUNCTION, kinds.FORK), _CALL),
    **dict.fromkeys((kinds.SET_ATTR, kinds.UNSUPPORTED, "prim::RaiseException"), _EFFECT),
}
_VERBS = {kinds.CALL_METHOD: "call", kinds.GET_ATTR: "get", kinds.SET_ATTR: "set"}
_BLOCK_NAMES = {kinds.IF: ("then", "else")}


def svg_of(graph: Graph, title: str) -> str:
    """In ASCII, so that it is the same file wherever it is printed."""
    try:
        done = subprocess.run(
            ["dot", "-Tsvg"], input=_dot_of(graph, title).encode(), capture_output=True
        )
    except FileNotFoundError:
        raise Error("--svg needs Graphviz, and its `dot` is not on the PATH") from None
    if done.returncode:
        raise Error(f"Graphviz could not draw it: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode().encode("ascii", "xmlcharrefreplace").decode()


def _dot_of(graph: Graph, title: str) -> str:
    drawing = _Drawing()
    body = [f"label={_label(title)}", *drawing.block(graph, "return"), *drawing.edges]
    haste = _HASTE if drawing.count > _MANY_BOXES else ""
    return "\n".join(["digraph relight {", _STYLE, haste, *body, "}"])


def _label(*lines: str) -> str:
    """Quoted, with nothing left that Graphviz would take for an escape or an entity."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": " ", "\t": " "})
    return '"{}"'.format("\\n".join(_cut(printable(line)).translate(escapes) for line in lines))


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 3]}..."


class _Drawing:
    """Its boxes are numbered, so that only labels hold an archive's text."""

    def __init__(self) -> None:
        self.edges: list[str] = []
        self.count = 0
        self._boxes: dict[Value, int] = {}
        self._written: dict[Value, str] = {}
        # For each box, the latest of those that point to it.
        self._after: dict[int, int] = {}

    def block(self, block: Block, ending: str) -> Iterator[str]:
        """If it returns anything, its last box shows what."""
        for value in block.parameters:
            if block.owner is None and value is block.parameters[0]:
                self._written[value] = value.name or "self"
            elif value.uses or block.owner is None:
                self._boxes[value] = box = self._new_box()
                yield _box(box, _INPUT, f"{value.name}: {type_text(value.type)}".lstrip(": "))
        for node in block.nodes:
            if (text := self._in_place(node)) is not None:
                self._written[node.output] = text
            else:
                yield from self._node(node)
        if block.returns:
            end = self._new_box()
            yield _box(end, _OUTPUT, ending, *self._connect(list(block.returns), (), end))

    def _new_box(self) -> int:
        self.count += 1
        if self.count > _MOST_BOXES:
            raise LimitError(
                f"the graph has more than {_MOST_BOXES:,} boxes, too many to draw; "
                "choose a submodule with --method"
            )
        return self.count

    def _edge(self, source: int, target: int, style: str = "") -> None:
        self.edges.append(f"n{source} -> n{target} [{style}]")
        self._after[target] = max(source, self._after.get(target, 0))

    def _in_place(self, node: Node) -> str | None:
        if node.kind == kinds.CONSTANT:
            return value_text(node.output.constant)
        if node.kind == kinds.UNINITIALIZED:
            return "(unset)"
        if not all(value in self._written for value in node.inputs):
            return None
        parts = [self._written[value] for value in node.inputs]
        if node.kind == kinds.GET_ATTR:
            return f"{parts[0]}.{node.name}"
        is_literal = node.kind == kinds.LIST_CONSTRUCT and _is_only_read(node.output)
        return f"[{', '.join(parts)}]" if is_literal else None

    def _node(self, node: Node) -> Iterator[str]:
        box, title, inputs = self._new_box(), _title(node), node.inputs
        if node.kind in _VERBS and inputs[0] in self._written:
            title, inputs = title.replace(" ", f" {self._written[inputs[0]]}", 1), inputs[1:]
        details = self._connect(inputs, node.schema.arguments if node.schema else (), box)
        yield _box(box, _COLOURS.get(node.kind), title, *details)
        ends = []
        for inner, name in zip(node.blocks, _BLOCK_NAMES.get(node.kind, itertools.repeat("body"))):
            yield from self._framed(inner, name, box)
            ends += [self.count] if inner.returns else []
        if ends and node.outputs:
            box = self._new_box()
            yield _box(box, _CONTROL, f"end of {title}")
            for end in ends:
                self._edge(end, box)
        self._boxes.update(dict.fromkeys(node.outputs, box))

    def _framed(self, block: Block, name: str, owner: int) -> Iterator[str]:
        first = self.count + 1
        if lines := list(self.block(block, "yield")):
            yield f"subgraph cluster_{first} {{"
            yield f'label={_label(name)} labeljust=l color="#b692f6" style=rounded fontsize=10'
            yield from (*lines, "}")
            self._edge(owner, first, 'style=dashed, color="#b692f6"')
        # Or a box that reads nothing of its block would float above the node that runs it.
        for box in range(first, self.count + 1):
            if self._after.get(box, 0) < owner:
                self._edge(owner, box, "style=invis")

    def _connect(self, inputs: list[Value], formals: Iterable[Argument], box: int) -> list[str]:
        """Adds the edges into `box`, and gives a line for each other input but the defaults."""
        lines = []
        drawn = sum(each not in self._written for each in inputs)
        for value, formal in zip(inputs, itertools.chain(formals, itertools.repeat(None))):
            text = self._written.get(value)
            if text is None:
                # Where there are several, the role tells them apart.
                label = formal.name if formal and drawn > 1 else value.name.strip("_0123456789")
                self._edge(self._boxes[value], box, f"label={_label(f' {label}')}")
            elif formal is None:
                lines.append(text)
            elif not (formal.has_default and text == value_text(formal.default)):
                lines.append(f"{formal.name} = {text}")
        return lines


def _is_only_read(value: Value) -> bool:
    schemas = [(user.schema if isinstance(user, Node) else None, i) for user, i in value.uses]
    return len(schemas) == 1 or all(
        schema and i < len(schema.arguments) and not schema.arguments[i].alias
        for schema, i in schemas
    )


def _title(node: Node) -> str:
    if node.kind == kinds.CALL_FUNCTION:
        callee: Function = node.attributes.get("callee", Kind.VALUE)
        return f"call {callee.display_name}"
    if node.kind == kinds.UNSUPPORTED:
        return f"missing: {node.attributes.get('message', Kind.STRING)}"
    if node.kind in _VERBS:
        return f"{_VERBS[node.kind]} .{node.name}"
    return node.kind.removeprefix("aten::").removeprefix("prim::")


def _box(number: int, colour: str | None, *lines: str) -> str:
    fill = f', fillcolor="{colour}"' if colour else ""
    return f"n{number} [label={_label(*lines)}{fill}]"
