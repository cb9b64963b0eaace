"""`relight.load_library`."""

from __future__ import annotations

import _ctypes
import ctypes
import json
import os
import secrets
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from operator import index
from pathlib import Path
from typing import Any

from relight.api.libraries.c_values import DEFAULT, Arguments, Model, Printer, Results, Value
from relight.api.libraries.vetting import NOT_OURS, fault_of
from relight.errors import (
    ArchiveError,
    Error,
    printable,
    program_error,
    raise_if_from_handler,
    suggestion,
)
from relight.native.library.protocol import ABI_VERSION, ENTRY, Result
from relight.ops.builtins.runtime import BUILTIN_ERRORS
from relight.values.objects import from_bytes, to_bytes

_ERRORS: dict[int, type[Exception]] = {
    Result.BAD_ARGUMENT: TypeError,
    Result.NOT_COMPILED: NotImplementedError,
    Result.NO_MEMORY: MemoryError,
}


class WrongProcessorError(Error):
    """The library was compiled for instructions that this processor lacks."""


def _opened(path: Path) -> ctypes.CDLL:
    if os.name == "nt":
        return ctypes.CDLL(str(path))
    # `dlopen` goes by a path that it has seen before, and would miss that the file was replaced.
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, secrets.token_hex(16))).symlink_to(path)
        try:
            return ctypes.CDLL(str(link))
        except OSError as fault:
            raise OSError(str(fault).removeprefix(f"{link}: ")) from None


class _Code:
    """An open library. It is closed when its last instance has gone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        def refusal(reason: object) -> ArchiveError:
            return ArchiveError(printable(f"cannot load {os.fspath(path)!r}: {reason}"))

        try:
            if reason := fault_of(whole := Path(os.path.realpath(path))):
                raise refusal(reason)
            library = _opened(whole)
        except (OSError, ValueError) as fault:
            raise_if_from_handler(fault)
            raise refusal(getattr(fault, "strerror", None) or fault) from None
        self._handle, self._close = (
            library._handle,
            getattr(_ctypes, "FreeLibrary" if os.name == "nt" else "dlclose"),
        )
        if not (entry := getattr(library, ENTRY, None)):
            raise refusal(NOT_OURS)
        entry.restype = ctypes.POINTER(Model)
        self.model: Model = entry().contents
        if self.model.abi_version > ABI_VERSION:
            raise refusal("it was compiled by a later version of relight")
        summary = json.loads(self.model.signature)
        self.methods = {each["name"]: each for each in summary["methods"]}
        self.attributes = {each["name"]: each for each in summary["attributes"]}
        self.errors: dict[str, str] = summary["errors"]
        self.results = Results()

    def destroy(self, instance: ctypes.c_void_p) -> None:
        self.model.destroy(instance)

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._close(self._handle)


@Printer  # type: ignore[untyped-decorator]
def _print_line(user: int, line: int, size: int) -> None:
    print(printable(from_bytes(ctypes.string_at(line, size))))


class Instance:
    """A `relight_instance`, with a lock, since only one thread at a time may use it."""

    def __init__(self, code: _Code, original: Instance | None = None) -> None:
        self.code, self.model, self.lock = code, code.model, threading.RLock()
        self.address = ctypes.c_void_p()
        make, source = (
            (self.model.clone, original.address)
            if original
            else (self.model.create, ctypes.addressof(self.model))
        )
        status = make(source, self.address)
        if status == Result.WRONG_PROCESSOR:
            raise WrongProcessorError(
                f"this processor is not the {self.model.processor.decode()} that the library needs"
            )
        self.check(status)
        self.model.set_printer(self.address, _print_line, None)
        # It holds the code, which the collector could otherwise close first.
        weakref.finalize(self, code.destroy, self.address).atexit = False

    def check(self, status: int) -> None:
        if status:
            text = from_bytes(self.model.error(self.address))
            name, _, rest = text.partition(": ")
            if (name, rest.partition(":")[0]) == ("Exception", "AssertionError"):
                name = "AssertionError"  # An archive saves an `assert` without a class.
            builtin = self.code.errors.get(name, name)
            class_ = BUILTIN_ERRORS.get(f"builtins.{builtin}") if status == Result.RAISED else None
            # The name of a class of the model's own stays in the text.
            text = rest if class_ and builtin == name else text
            raise program_error(class_ or _ERRORS.get(status, Exception), text)

    def call(
        self, method: Mapping[str, Any], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        name, parameters = method["name"], method["parameters"]
        given = [*args, *(keywords.pop(each["name"], DEFAULT) for each in parameters[len(args) :])]
        if keywords or len(args) > len(parameters):
            fault = (
                f"no parameter `{next(iter(keywords))}` left to fill"
                if keywords
                else f"fewer parameters than the {len(args)} arguments given"
            )
            raise program_error(TypeError, f"{method['text']} has {fault}")
        arguments, result = Arguments(len(given)), Value()
        for position, parameter in enumerate(parameters):
            arguments.put(position, given[position], parameter["type"], parameter["is_written"])
        with self.lock:
            self.check(
                self.model.call(self.address, to_bytes(name), arguments.values, len(given), result)
            )
            return self.code.results.taken(result, method["result"])

    def get(self, attribute: Mapping[str, Any]) -> Any:
        with self.lock:
            self.check(
                self.model.get_attribute(
                    self.address, to_bytes(attribute["name"]), value := Value()
                )
            )
            return self.code.results.taken(value, attribute["type"])

    def set(self, attribute: Mapping[str, Any], value: Any) -> None:
        (arguments := Arguments(1)).put(0, value, attribute["type"], is_written=False)
        self.do(self.model.set_attribute, to_bytes(attribute["name"]), arguments.values)

    def do(self, function: Callable[..., int], *args: Any) -> None:
        with self.lock:
            self.check(function(self.address, *args))


class Part:
    """A method or a submodule of a library, by the dotted name that leads to it."""

    def __init__(self, instance: Instance, path: str) -> None:
        vars(self).update(_relight_instance=instance, _relight_path=path)

    _relight_instance: Instance
    _relight_path: str

    def _relight_name(self, name: str) -> str:
        return f"{self._relight_path}.{name}" if self._relight_path else name

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        instance = self._relight_instance
        methods = instance.code.methods
        method = methods.get(self._relight_path) or methods.get(self._relight_name("forward"))
        if method is None:
            raise self._relight_missing("forward")
        return instance.call(method, args, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_relight_") or (name.startswith("__") and name.endswith("__")):
            raise AttributeError(name)
        instance, path = self._relight_instance, self._relight_name(name)
        if path in instance.code.attributes:
            return instance.get(instance.code.attributes[path])
        if name == "forward" and self._relight_path in instance.code.methods:
            return self
        if name not in self._relight_members():
            raise self._relight_missing(name)
        return vars(self).setdefault(name, Part(instance, path))

    def __getitem__(self, key: int | str) -> Any:
        """An item of a `Sequential`, a `ModuleList` or a `ModuleDict`."""
        return self.__getattr__(str(key))

    # Otherwise Python would iterate by `__getitem__`, though some items may not be compiled.
    __iter__ = None

    def __setattr__(self, name: str, value: Any) -> None:
        attribute = self._relight_instance.code.attributes.get(self._relight_name(name))
        if attribute is None:
            raise self._relight_missing(name)
        self._relight_instance.set(attribute, value)

    def _relight_members(self) -> list[str]:
        code, start = self._relight_instance.code, self._relight_name("")
        inner = (
            each.removeprefix(start)
            for each in (*code.methods, *code.attributes)
            if each.startswith(start)
        )
        return [*dict.fromkeys(each.partition(".")[0] for each in inner)]

    def _relight_missing(self, name: str) -> Exception:
        methods = ", ".join(self._relight_instance.code.methods)
        hint = suggestion(name, self._relight_members()) or f"its methods: {methods}"
        message = f"the library has no attribute or method `{self._relight_name(name)}`; {hint}"
        return program_error(AttributeError, message)

    def __dir__(self) -> list[str]:
        return [
            *(name for name in dir(type(self)) if not name.startswith("_")),
            *self._relight_members(),
        ]

    def __repr__(self) -> str:
        method = self._relight_instance.code.methods.get(self._relight_path)
        return printable(
            f"<method {method['text']}>" if method else f"<submodule {self._relight_path}>"
        )


class Library(Part):
    """An instance of a compiled library. It is called like the module that it was compiled from.

    `copy.deepcopy` gives another instance with the same state. Where the model has a method or an
    attribute by one of the names below, that comes first, and `type(library).name` is this one.
    """

    __module__ = "relight"

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("_") and name in vars(Library) and name in self._relight_members():
            return self.__getattr__(name)
        return super().__getattribute__(name)

    def reset(self) -> None:
        """Goes back to the state that the library was compiled with."""
        self._relight_instance.do(self._relight_instance.model.reset)

    def manual_seed(self, seed: int) -> None:
        self._relight_instance.do(self._relight_instance.model.seed, index(seed) % (1 << 64))

    def set_num_threads(self, count: int) -> None:
        """An instance has one until it is given more."""
        self._relight_instance.do(
            self._relight_instance.model.set_threads, max(min(index(count), 1 << 31), 0)
        )

    def extra_files(self) -> dict[str, bytes]:
        model = self._relight_instance.model
        return {
            from_bytes(each.name): ctypes.string_at(each.data, each.size)
            for each in model.files[: model.file_count]
        }

    def __copy__(self) -> Library:
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: object) -> Library:
        with (original := self._relight_instance).lock:
            return Library(Instance(original.code, original), "")

    def __reduce__(self) -> Any:
        raise program_error(TypeError, "a library cannot be pickled; pass its path")

    def __repr__(self) -> str:
        instance = self._relight_instance
        methods = "".join(f"\n  {each['text']}" for each in instance.code.methods.values())
        return printable(f"<library {instance.model.name.decode()}{methods}>")


def load_library(path: str | os.PathLike[str]) -> Library:
    """Opens a shared library that `relight.compile` has written, and makes an instance of it.

    This runs the file's machine code, so open only a library that you trust.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise program_error(TypeError, f"load_library takes a path, not {type(path).__name__}")
    return Library(Instance(_Code(path)), "")
