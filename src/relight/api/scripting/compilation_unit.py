"""`relight.CompilationUnit`."""

from __future__ import annotations

import ast
import functools
from typing import Any

from relight.api.loading import choose_mode
from relight.api.scripting.functions import ScriptFunction, check_class
from relight.errors import CompileError, program_error, with_suggestion
from relight.frontend.python.source.text_source import TextModule
from relight.native.dispatch.engine import Mode


class CompilationUnit:
    """Compiles source text. Its functions and classes become attributes of the unit.

    `torch.` names in the text need no torch, and nothing in it is run by Python itself.
    """

    __module__ = "relight"

    def __init__(self, lang: str | None = None, *, engine: Mode | None = None) -> None:
        self._mode = choose_mode(engine)
        self._compiled = functools.cache(lambda function: ScriptFunction(function, self._mode, {}))
        self._module = TextModule(self._compiled)
        self._defined: dict[str, Any] = {}
        if lang is not None:
            self.define(lang)

    def define(self, lang: str) -> None:
        """Adds more source, which may use what is there. If it has an error, nothing is added."""
        if not isinstance(lang, str):
            raise program_error(TypeError, f"source text is a str, not {type(lang).__name__}")
        names = self._module.globals
        before = names.copy()
        try:
            defined = self._module.define("<string>", lang)
            self._defined |= {name: self._checked(each) for name, each in defined.items()}
        except BaseException:
            names.clear()
            names.update(before)
            raise

    def _checked(self, target: Any) -> Any:
        if isinstance(target, type):
            try:
                check_class(target, self._mode, {})
            except CompileError as error:
                error.at = error.at or self._module.label_of(target.__name__)
                raise
            return target
        function = self._compiled(target)
        node = function._definition.node
        try:
            function._check()
        except CompileError:
            # A helper without annotations is for the types that its callers give it.
            is_open = any(isinstance(n, ast.arg) and not n.annotation for n in ast.walk(node.args))
            if not (
                is_open
                and not getattr(node, "type_comment", None)
                and self._module.is_used(target.__name__, node)
            ):
                raise
        return function

    def find_function(self, name: str) -> ScriptFunction | None:
        found = self._defined.get(name)
        return found if isinstance(found, ScriptFunction) else None

    def get_functions(self) -> list[ScriptFunction]:
        return [each for each in self._defined.values() if isinstance(each, ScriptFunction)]

    def __getattr__(self, name: str) -> Any:
        defined = vars(self).get("_defined", {})
        if name not in defined:
            message = with_suggestion(f"the unit defines no `{name}`", name, defined)
            raise program_error(AttributeError, message)
        return defined[name]

    def __dir__(self) -> list[str]:
        return ["define", "find_function", "get_functions", *self._defined]

    def __repr__(self) -> str:
        return f"<CompilationUnit {', '.join(self._defined)}>"
