"""Reads a whole file without running it. A name that only running would give is `Unknown`."""

from __future__ import annotations

import ast
import contextlib
import importlib
import math
from collections.abc import Callable, Iterable
from typing import Any

from relight.api.checking.marks import Marks
from relight.api.limits import Limits, within
from relight.api.scripting.functions import ScriptFunction
from relight.errors import CompileError, Source
from relight.frontend import markers
from relight.frontend.python.source.definitions import Unknown, UnknownError, definition_of
from relight.frontend.python.source.names import bound_names, own_nodes, root_name
from relight.frontend.python.source.text_source import PREDEFINED, Namespace, TextModule, unchanged
from relight.frontend.python.source.torch_names import TORCH
from relight.interpreter.engine import as_program

# Imported only for a file that marks scripts, so that calling them there is reported as an error.
_MORE_MODULES = ("numpy", "os", "random", "sys", "time")
_GRADIENT_MODES = tuple(f"torch.{name}" for name in ("no_grad", "enable_grad", "inference_mode"))
# All that a constant may call.
_PURE = (
    *(abs, bool, complex, dict, float, frozenset, int, len, list, max, min, range, round, set),
    *(str, sum, tuple, TORCH.device, *filter(callable, vars(math).values())),
)
_CONSTANT_LIMITS = Limits(seconds=5, memory=1 << 26)
_Import = ast.Import | ast.ImportFrom


class _ConstantFunction(ScriptFunction):
    """An operator or a property in a constant may lead to the file's own functions."""

    def evaluate(self) -> Any:
        units = self._as_declared().host.program.units.values()
        if sum(not unit.definition.is_internal for unit in units) > 1:
            raise UnknownError("what the file's own code computes")
        return as_program(within, _CONSTANT_LIMITS, self._call, ())


def _only_constants(function: Any) -> Callable[..., Any]:
    if definition_of(function).name != "<constant>":
        raise UnknownError("what the file's own code computes")
    return _ConstantFunction(function, "python", {}).evaluate


class FileModule(TextModule):
    def __init__(self, source: Source, tree: ast.Module, marks: Marks) -> None:
        super().__init__(_only_constants)
        self._source, self._marks = source, marks
        # What each `def` and `class` of the top level has made, where that is known.
        self.made: dict[ast.stmt, Any] = {}
        self.has_unknown_names = False
        # Text without any import is written for a `CompilationUnit`.
        if any(isinstance(node, _Import) for node in ast.walk(tree)):
            for name in PREDEFINED:
                del self.globals[name]
        self.globals |= {"__file__": source.name, "__doc__": ast.get_docstring(tree)}
        for statement in tree.body:
            self._read(statement)
        for node in ast.walk(tree):
            if isinstance(node, ast.Global):
                unset = [name for name in node.names if self.globals.get(name) is None]
                self._forget(unset, "which a function assigns")

    def _forget(self, names: Iterable[str], why: str) -> None:
        self.globals |= {name: Unknown(f"`{name}`, {why}") for name in names}

    def _read(self, node: ast.stmt) -> None:
        if isinstance(node, _Import):
            self._read_import(node)
            return
        before = {name: self.globals.get(name) for name in bound_names(node)}
        try:
            self._statement(node, self.globals, None)
        except Exception as fault:  # Python's own class machinery may raise anything.
            self._pass_over(node, fault)
            return
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            self.made[node] = self.globals[node.name]
        # Which of its values a script sees depends on when that is compiled.
        changed = [n for n, old in before.items() if old and type(old) is not type(self.globals[n])]
        self._forget(changed, "which is assigned more than once")

    def _read_import(self, node: _Import) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                single: _Import = ast.Import([alias])
                origin = "a module that is not read"
            else:
                single = ast.ImportFrom(node.module, [alias], node.level)
                origin = f"which is imported from `{'.' * node.level}{node.module or ''}`"
            try:
                self._declare(single, self.globals, None)
            except (CompileError, ImportError, AttributeError):
                self.has_unknown_names |= alias.name == "*"
                self._forget(bound_names(single), origin)

    def _pass_over(self, node: ast.stmt, fault: Exception) -> None:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            cause = fault.what if isinstance(fault, UnknownError) else "running the file"
            self._forget([node.name], f"whose definition needs {cause}")
            return
        nodes = list(own_nodes([node]))
        imports = [each for each in nodes if isinstance(each, _Import)]
        is_main = isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)
        earlier = set(self.globals)
        # That block runs last if at all, so it leaves alone what scripts have seen.
        bound = [name for name in bound_names(node) if not (is_main and name in earlier)]
        changed = [] if is_main else [name for name in map(self._changed_by, nodes) if name]
        self._forget([*bound, *changed], "which is computed when the file runs")
        for each in imports:
            names = set(bound_names(each))
            if not names & earlier and sum(bool(names & {*bound_names(i)}) for i in imports) == 1:
                self._read_import(each)

    def _changed_by(self, node: ast.AST) -> str | None:
        """The global container or class that `node` may change."""
        is_store = isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))
        is_method_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        name = root_name(node) if is_store or is_method_call else None
        value = self.globals.get(name or "")
        is_own_class = is_store and hasattr(value, "__mro__") and value in self.made.values()
        return name if is_own_class or isinstance(value, (list, dict, set)) else None

    def _load_module(self, name: str, package: object = None) -> Any:
        if name in _MORE_MODULES and self._marks.scripted:
            return importlib.import_module(name)
        with contextlib.suppress(ImportError):
            return super()._load_module(name)
        raise UnknownError(f"`{name}`, a module that is not read")

    def _value(self, node: ast.expr, names: Namespace) -> Any:
        scripted = self._marks.scripted_by(node)
        return super()._value(scripted if isinstance(scripted, ast.Name) else node, names)

    def _computed(self, node: ast.expr, names: Namespace) -> Any:
        with contextlib.suppress(ValueError):
            return ast.literal_eval(node)
        for each in ast.walk(node):
            if isinstance(each, ast.Call):
                callee = self._static(each.func, names)
                if not any(callee is function for function in _PURE):
                    raise UnknownError(f"the result of `{ast.unparse(each.func)}`")
        return super()._computed(node, names)

    def _class(self, node: ast.ClassDef, names: Namespace) -> type:
        if getattr(node, "type_params", None):
            raise UnknownError("its type parameters")
        if self._marks.is_module(node):
            raise UnknownError("torch")
        return super()._class(node, names)

    def _decorator(self, node: ast.expr, names: Namespace) -> Callable[[Any], Any]:
        if self._marks.mark_of(node) == "ignore":
            return markers.ignore
        if self._marks.path_of(node) in _GRADIENT_MODES:
            return unchanged
        try:
            return super()._decorator(node, names)
        except CompileError:
            raise UnknownError(f"the decorator `{ast.unparse(node)}`") from None

    def keeps_meaning(self, decorator: ast.expr) -> bool:
        """Whether the function under it is still compiled as it is written."""
        if isinstance(decorator, ast.Attribute) and decorator.attr in ("setter", "deleter"):
            return True
        with contextlib.suppress(CompileError):
            return bool(self._decorator(decorator, self.globals))
        return False
