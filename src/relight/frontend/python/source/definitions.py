"""Finds the source of a Python function, and what its free names mean."""

from __future__ import annotations
import __future__

import ast
import builtins
import dis
import functools
import inspect
import linecache
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType
from typing import Any, Final

from relight.errors import (
    CompileError,
    Label,
    LimitError,
    Source,
    Span,
    UnsupportedError,
    an,
    raise_if_from_handler,
)

MISSING: Final[Any] = object()
# Where a function that stands for one in a `CompilationUnit` keeps its definition.
DEFINITION: Final = "_relight_definition"

FunctionNode = ast.FunctionDef | ast.Lambda


class UnknownError(UnsupportedError):
    """Code that may well compile once its file has run, with all that it imports and registers."""


@dataclass(frozen=True)
class Unknown:
    """Stands for a global of a file that is only read. `what` says why it has no value."""

    what: str


def known(value: Any) -> Any:
    if isinstance(value, Unknown):
        raise UnknownError(value.what)
    return value


def span_of(source: Source, node: Any) -> Span:
    return Span(source, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


@dataclass(eq=False)
class Definition:
    """A `def` or a `lambda`. One nested in compiled code has a `parent`, and no values yet."""

    node: FunctionNode
    source: Source
    name: str
    globals: dict[str, Any]
    cells: Mapping[str, CellType] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # The annotations as Python has evaluated them, if it has.
    hints: Mapping[str, Any] = field(default_factory=dict)
    # The name of the class that it is written in, which private names are mangled with.
    class_name: str = ""
    parent: Definition | None = None
    # Part of relight. Errors in it are shown at the user's call.
    is_internal: bool = False
    # The function or class that a decorator is about to bind to its name.
    itself: Any = None
    # Whether `torch.jit`'s overloads come before it. They say what it takes, and not its own hints.
    is_overloaded: bool = False

    def lookup(self, name: str) -> Any:
        if self.itself and name == self.itself.__name__:
            return self.itself
        if name in self.cells:
            try:
                return self.cells[name].cell_contents
            except ValueError as error:
                raise_if_from_handler(error)
                return MISSING
        return known(self.globals.get(name, vars(builtins).get(name, MISSING)))

    def span(self, node: Any) -> Span:
        return span_of(self.source, node)

    def nested(self, node: FunctionNode, declared_global: Collection[str]) -> Definition:
        cells = {name: cell for name, cell in self.cells.items() if name not in declared_global}
        shared = self.source, getattr(node, "name", "<lambda>"), self.globals, cells
        return Definition(
            node, *shared, {}, {}, self.class_name, self, self.is_internal, self.itself
        )

    def mangled(self, name: str) -> str:
        owner = self.class_name.lstrip("_")
        is_private = owner and name.startswith("__") and not name.endswith("__")
        return f"_{owner}{name}" if is_private else name

    @property
    def is_library(self) -> bool:
        """PyTorch's own Python: its annotations are loose, and its rare branches need not work."""
        return str(self.globals.get("__name__")).partition(".")[0] == "torch"

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """The signature, with a placeholder for each default."""
        given, parameter = self.node.args, inspect.Parameter
        required = len(given.posonlyargs) + len(given.args) - len(given.defaults)
        listed: list[tuple[ast.arg | None, Any, bool]] = [
            (
                each,
                parameter.POSITIONAL_OR_KEYWORD
                if each in given.args
                else parameter.POSITIONAL_ONLY,
                i >= required,
            )
            for i, each in enumerate([*given.posonlyargs, *given.args])
        ]
        listed.append((given.vararg, parameter.VAR_POSITIONAL, False))
        for each, default in zip(given.kwonlyargs, given.kw_defaults):
            listed.append((each, parameter.KEYWORD_ONLY, default is not None))
        listed.append((given.kwarg, parameter.VAR_KEYWORD, False))
        return inspect.Signature(
            [
                parameter(each.arg, kind, default=... if has_default else parameter.empty)
                for each, kind, has_default in listed
                if each
            ]
        )

    def shown_signature(self) -> inspect.Signature:
        """The signature with its real defaults, and its annotations as text."""
        listed = parameter_nodes(self.node)
        written = {each.arg: ast.unparse(each.annotation) for each in listed if each.annotation}
        empty, result = inspect.Parameter.empty, getattr(self.node, "returns", None)
        parameters = [
            each.replace(
                default=self.defaults.get(name, empty), annotation=written.get(name, empty)
            )
            for name, each in self.signature.parameters.items()
        ]
        return inspect.Signature(
            parameters, return_annotation=ast.unparse(result) if result else empty
        )


def parameter_nodes(node: FunctionNode) -> list[ast.arg]:
    given = node.args
    listed = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [each for each in listed if each]


def default_nodes(node: FunctionNode) -> dict[str, ast.expr]:
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    pairs = [
        *zip(positional[len(positional) - len(given.defaults) :], given.defaults),
        *zip(given.kwonlyargs, given.kw_defaults),
    ]
    return {each.arg: default for each, default in pairs if default}


def source_of(name: str, text: str) -> Source:
    """Python takes any line ending, and a byte order mark."""
    return Source(name, re.sub("\r\n?", "\n", text.removeprefix("\ufeff")))


def parse(source: Source) -> ast.Module:
    """Text that is indented as a whole is parsed as a block: dedenting would change its strings."""
    is_indented = bool(re.match(r"(?:[ \t\f]*(?:#.*)?\n)*[ \t]+[^\s#]", source.text))
    text = f"if 1:\n{source.text}" if is_indented else source.text
    try:
        with warnings.catch_warnings(action="ignore"):
            try:
                module = ast.parse(text, source.name, type_comments=True)
            except SyntaxError:
                # A `# type:` comment may stand where the grammar has no place for one.
                module = ast.parse(text, source.name)
    except (SyntaxError, ValueError) as fault:
        raise_if_from_handler(fault)
        raise _syntax_error(source, fault, is_indented) from None
    except (RecursionError, MemoryError):
        raise LimitError(f"the code in {source.name} is nested too deeply") from None
    if is_indented:
        block = ast.increment_lineno(module, -1).body[0]
        assert isinstance(block, ast.If)
        module.body[:1] = block.body
    return module


def parse_strictly(source: Source) -> ast.Module:
    """Also finds `return` outside a function and the like. The code is never run."""
    module = parse(source)
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(module, source.name, "exec", dont_inherit=True)
    except SyntaxError as fault:
        raise _syntax_error(source, fault) from None
    return module


def _syntax_error(source: Source, fault: Exception, extra_lines: int = 0) -> CompileError:
    if not isinstance(fault, SyntaxError) or not fault.lineno:
        return CompileError(f"{source.name} is not Python source: {fault}")
    line = max(1, fault.lineno - extra_lines)
    text = "".join(source.text.split("\n")[line - 1 : line])
    start, end = (
        len(text[: max(0, (offset or 1) - 1)].encode(errors="replace"))
        for offset in (fault.offset, fault.end_offset)
    )
    return CompileError(fault.msg, Label(Span(source, line, start, line, max(start, end))))


def _is_overload(decorator: ast.expr) -> bool:
    name = getattr(decorator, "attr", None) or getattr(decorator, "id", None)
    return name in ("_overload", "_overload_method")


class _File:
    def __init__(self, name: str, text: str, flags: int) -> None:
        self.source = source_of(name, text)
        self.module = parse(self.source)
        self.functions: dict[int, list[tuple[FunctionNode, str]]] = {}
        self.overloaded: set[tuple[str, str]] = set()
        self._index(self.module, "")
        with warnings.catch_warnings(action="ignore"):
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            self.code = compile(self.module, name, "exec", flags, dont_inherit=True)

    def _index(self, root: ast.AST, class_name: str) -> None:
        for node in ast.iter_child_nodes(root):
            if isinstance(node, FunctionNode):
                first = [*getattr(node, "decorator_list", ()), node][0]
                self.functions.setdefault(first.lineno, []).append((node, class_name))
            if isinstance(node, ast.FunctionDef) and any(map(_is_overload, node.decorator_list)):
                self.overloaded.add((class_name, node.name))
            self._index(node, node.name if isinstance(node, ast.ClassDef) else class_name)


_read_file = functools.lru_cache(maxsize=32)(_File)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _fingerprint(code: CodeType) -> list[Any]:
    """What an edit would change, and compiling a notebook's cell piece by piece does not."""
    telling = re.compile("LOAD_(CONST|SMALL|FAST|GLOBAL)|STORE|_OP$|UNARY|JUMP.*IF|RETURN")
    return [
        (each.co_names, step.opname, "" if "JUMP" in step.opname else _operand(step.argval))
        for each in _codes(code)
        for step in dis.get_instructions(each)
        if telling.search(step.opname)
    ]


def _operand(value: Any) -> Any:
    return (
        None if isinstance(value, CodeType) else value if type(value) is frozenset else repr(value)
    )


def _covers(node: FunctionNode, code: CodeType) -> bool:
    """Tells apart the lambdas of one line."""
    body = node.body
    if isinstance(body, list):
        return code.co_name == getattr(node, "name", None)
    places = [
        (line, column)
        for line, _, column, end in code.co_positions()
        if line is not None and column is not None and end
    ]
    start, stop = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return code.co_name == "<lambda>" and all(start <= place < stop for place in places)


def _file_of(function: FunctionType) -> _File:
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines:
        raise CompileError(
            f"the source of `{function.__qualname__}` is not available ({code.co_filename})",
            help="define it in a file or a notebook, or pass its text to `relight.CompilationUnit`",
        )
    flags = code.co_flags & __future__.annotations.compiler_flag
    return _read_file(code.co_filename, "".join(lines), flags)


def _find(function: FunctionType) -> tuple[_File, FunctionNode, str] | None:
    code, file = function.__code__, _file_of(function)
    found = [each for each in file.functions.get(code.co_firstlineno, ()) if _covers(each[0], code)]
    if len(found) > 1 and all(column is None for _, _, column, _ in code.co_positions()):
        raise UnsupportedError("several lambdas on one line, under `-X no_debug_ranges`")
    # pytest compiles `assert` in its own way.
    is_rewritten = any("@pytest_ar" in each.co_names for each in _codes(code))
    alike = (each for each in _codes(file.code) if each.co_firstlineno == code.co_firstlineno)
    is_current = is_rewritten or _fingerprint(code) in map(_fingerprint, alike)
    return (file, *found[-1]) if found and is_current else None


def definition_of(function: FunctionType) -> Definition:
    if not isinstance(function, FunctionType):
        raise CompileError(f"{an(type(function).__name__)} has no Python source to compile")
    held = vars(function).get(DEFINITION)
    if isinstance(held, Definition):
        return held
    code = function.__code__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError(f"relight does not support `async` functions, such as `{code.co_name}`")
    found = _find(function)
    if not found:
        linecache.checkcache(code.co_filename)
        found = _find(function)
    if not found:
        raise CompileError(
            f"{code.co_filename} does not hold the code of `{function.__qualname__}` any more",
            help="it has changed since it was imported; import it again",
        )
    file, node, class_name = found
    definition = definition_from(function, node, file.source, class_name)
    definition.is_overloaded = (class_name, code.co_name) in file.overloaded
    return definition


def definition_from(
    function: FunctionType, node: FunctionNode, source: Source, class_name: str
) -> Definition:
    """The definition of a function whose source has been found."""
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    values = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1]))
    values |= function.__kwdefaults__ or {}
    written = code.co_qualname.rpartition("<locals>.")[2]
    definition = Definition(node, source, written, function.__globals__, class_name=class_name)
    definition.cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    definition.defaults = {
        name: values[definition.mangled(name)]
        for name in default_nodes(node)
        if definition.mangled(name) in values
    }
    definition.is_internal = str(function.__globals__.get("__name__")).startswith("relight.")
    # `functools.wraps` copies another function's annotations.
    if not hasattr(function, "__wrapped__"):
        definition.hints = _evaluated_hints(function)
    return definition


def _evaluated_hints(function: FunctionType) -> Mapping[str, Any]:
    try:
        return function.__annotations__
    except NameError:  # From Python 3.14 on they are evaluated here, and may look ahead.
        return {}
