"""Compiles calls of the functions that `functools.cache` and `lru_cache` have wrapped."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from typing import Any

from relight.frontend.python.core import constants
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.source import prelude
from relight.ir.graph import Value

# Python's own cache cannot be filled from outside, so scripts share another, oldest entry first.
_results: weakref.WeakKeyDictionary[Any, OrderedDict[Any, Any]] = weakref.WeakKeyDictionary()


def is_cached(target: Any) -> bool:
    return hasattr(target, "cache_parameters") and hasattr(type(target), "cache_clear")


def _results_of(wrapper: Any) -> OrderedDict[Any, Any]:
    """From here on the wrapper's `cache_clear` empties both caches."""
    if wrapper not in _results:
        results = _results[wrapper] = OrderedDict()
        clear_own = type(wrapper).cache_clear.__get__(wrapper)

        def cache_clear() -> None:
            clear_own()
            results.clear()

        wrapper.cache_clear = cache_clear
    return _results[wrapper]


def call(c: Compiler, wrapper: Any, args: Arguments) -> Value:
    size, is_typed = map(wrapper.cache_parameters().get, ("maxsize", "typed"))
    function = constants.from_python(c, wrapper.__wrapped__)
    if size == 0:
        return c.call_value(function, args)
    results = constants.from_python(c, _results_of(wrapper))
    for leading in (function, c.constant(bool(is_typed)), c.constant(size), results):
        args = args.after(leading)
    return c.call_function(prelude.call_cached, args)
