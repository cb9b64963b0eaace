"""A method of a loaded module, as the caller holds it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from relight.api.conversion.arguments import Importer, bind
from relight.api.conversion.results import Exporter
from relight.api.objects.descriptions import PerInstance, python_signature, signature_text
from relight.api.objects.dry_runs import explain_call, profile_call, warm_up
from relight.api.objects.model import RUNNING, Model
from relight.archive.needs import listing_needs
from relight.errors import ExecutionError, printable
from relight.interpreter.engine import as_program
from relight.interpreter.tasks import SERIAL
from relight.ir.compiling import CompiledProperty
from relight.ir.function import Function
from relight.ir.graph import Graph
from relight.ir.printer import print_graph
from relight.native.entry_protocol import MISS
from relight.tensor.budget import spend
from relight.tensor.core import Tensor
from relight.tensor.interop import read_only, to_numpy
from relight.types.schema import Argument
from relight.types.structural import Type
from relight.values.footprint import unfolded_size
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.bridge.calls import Shortcut
    from relight.native.explanation import Explanation
    from relight.native.profiling.report import Profile

_SIMPLE_DEFAULTS = (type(None), bool, int, float, str)


class ScriptMethod:
    """Call it with NumPy arrays or torch tensors, and plain Python values."""

    def __init__(self, function: Function, receiver: Object, model: Model) -> None:
        self._function = function
        self._name = function.display_name
        self.__name__ = function.name.rpartition(".")[2]
        self._model = model
        self._receiver = receiver
        self._exporter = model.exporter
        self._dispatcher = model.engine.dispatcher(function, receiver)
        # A call with limits needs a meter, and so takes the longer way to its plan.
        self._entries = [] if model.limits else self._dispatcher.entries
        # Not a bound method, which would make a reference cycle and keep the model alive.
        self._export_result = functools.partial(_export, self._exporter, function)
        self._export_result.prepare = functools.partial(RUNNING.set, model)  # type: ignore[attr-defined]
        self._shortcut: Shortcut | None = None

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if not keywords:
            try:
                for entry in self._entries:
                    result = entry(args, self._export_result)
                    if result is not MISS:
                        return result
            except Exception:
                as_program(self._fail)
        return self._call(args, keywords)

    def _call(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        """The slow path, for arguments that no plan takes as they are."""
        try:
            if self._entries and (result := self._call_adapted(args, keywords)) is not MISS:
                return result
        except Exception:
            as_program(self._fail)
        may_write = self._dispatcher.may_write
        return self._model.run(self._convert_and_call, args, keywords, may_write=may_write)

    def _fail(self) -> NoReturn:
        """Raises again the exception that an entry has raised."""
        with listing_needs(self._function):
            raise

    @CompiledProperty
    def _formals(self) -> tuple[Argument, ...]:
        return self._function.schema.arguments[1:]

    @CompiledProperty
    def _result_type(self) -> Type:
        return self._function.schema.result

    def _call_adapted(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        """Offers the entries a call that has keywords, defaults or torch tensors."""
        completed = self._completed(args, keywords)
        if completed:
            for entry in self._entries:
                result = entry(completed, self._export_result)
                if result is not MISS:
                    return result
        if self._shortcut and (completed or not keywords):
            return self._shortcut.call(completed or args)
        return MISS

    def _completed(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """Every argument by position, if keywords and simple defaults are all that is missing."""
        if len(args) == len(self._formals):
            return ()
        rest, used = [], 0
        for formal in self._formals[len(args) :]:
            if formal.name in keywords:
                rest.append(keywords[formal.name])
                used += 1
            elif type(formal.default) in _SIMPLE_DEFAULTS:
                rest.append(formal.default)
            else:
                return ()
        return (*args, *rest) if rest and used == len(keywords) else ()

    def _convert_and_call(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        importer = self._importer()
        values = self._import(importer, args, keywords)
        if needs_write_back := importer.needs_write_back:
            SERIAL.set(True)
        tensors = importer.torch_tensors
        try:
            dispatcher = self._dispatcher
            if tensors:
                dispatcher = tensors.dispatcher(self._model.engine, dispatcher)
            result = dispatcher.call(values)
            if self._model.limits and not isinstance(result, Tensor):
                spend(unfolded_size(result))
            give = tensors.give if tensors else to_numpy
            return self._exporter.export(result, self._result_type, give)
        except ExecutionError:
            with listing_needs(self._function):
                raise
        finally:
            if needs_write_back:
                importer.write_back()
            if tensors:
                options = self._entries, self._result_type, True
                self._shortcut = tensors.finish(self._shortcut, *options)

    def _importer(self) -> Importer:
        return Importer(self._name)

    def _import(
        self, importer: Importer, args: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> tuple[Any, ...]:
        formals = self._formals
        if not keywords and len(args) == len(formals) and not (args and formals[-1].keyword_only):
            return importer.convert_all(args, formals)
        given = bind(self._name, formals, args, keywords)
        return tuple(
            importer.convert(given[formal.name], formal.type, formal.name)
            if formal.name in given
            else self._default(formal)
            for formal in formals
        )

    def _default(self, formal: Argument) -> Any:
        """A call that changes its default must not change the next call's."""
        default = formal.default
        return default.copy() if isinstance(default, (list, dict)) else default

    def _transformed(self, transform: Callable[[Function], Function]) -> ScriptMethod:
        """A method of the same object, which runs what `transform` makes of the function."""
        return ScriptMethod(transform(self._function), self._receiver, self._model)

    def warmup(self, *args: Any, **keywords: Any) -> None:
        """Compiles now what calls like this one need. Leaves the state and the arguments alone."""
        self._model.run(self._warm_up, args, keywords)

    def _warm_up(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        values = self._import(Importer(self._name), args, keywords)
        with listing_needs(self._function):
            warm_up(self._model.engine, self._dispatcher, self._model.constants, values)

    def explain(self, *args: Any, **keywords: Any) -> Explanation:
        """How this call would run: which steps are native, and why the others are not."""
        return self._model.run(self._explain, args, keywords)

    def _explain(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Explanation:
        values = self._import(Importer(self._name), args, keywords)
        return explain_call(self._model.engine, self._dispatcher, self._model.constants, values)

    def profile(self, *args: Any, **keywords: Any) -> Profile:
        """Where this call's time goes, once compiled. Leaves the state and the arguments alone."""
        return self._model.run(self._profile, args, keywords)

    def _profile(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Profile:
        values = self._import(Importer(self._name), args, keywords)
        with listing_needs(self._function):
            return profile_call(self._model.engine, self._dispatcher, self._model.constants, values)

    @property
    def graph(self) -> object:
        """The method's graph; `str` gives its text form."""
        return as_program(lambda: GraphText(self._function.graph, self._model))

    @property
    def code(self) -> str:
        """The method as TorchScript source."""
        from relight.api.objects.serialization import code_of

        return code_of(self.__name__, self._function)

    def __repr__(self) -> str:
        return f"<method {self._title()}>"

    def _title(self) -> str:
        return printable(f"{self._name}{as_program(signature_text, self._function)}")

    def _signature(self) -> inspect.Signature:
        signature: inspect.Signature = as_program(
            python_signature, self._function, self._export_default
        )
        return signature

    def _export_default(self, default: Any, type_: Type) -> Any:
        return self._exporter.export(default, type_, read_only)

    __signature__ = PerInstance(None, _signature)
    __doc__ = PerInstance(__doc__, _title)


def _export(exporter: Exporter, function: Function, result: Any) -> Any:
    return exporter.export(result, function.schema.result)


class GraphText:
    def __init__(self, graph: Graph, model: Model | None = None) -> None:
        self._graph = graph
        # Kept because the model owns the graph's constants.
        self._model = model

    def __repr__(self) -> str:
        return print_graph(self._graph)
