"""`relight compile`: writes an archive as a C library."""

from __future__ import annotations

import argparse
import contextvars
import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path

import relight
from relight.api.libraries.files import BINDINGS, Files
from relight.api.objects.isolation import isolated
from relight.api.objects.method import ScriptMethod
from relight.cli.arguments import Call
from relight.cli.calls import (
    add_example_arguments,
    add_limit_arguments,
    advising,
    limits_of,
    method_at,
    one_call,
)
from relight.cli.command import Report
from relight.cli.files import Sources
from relight.cli.free_sizes import Names, Sizes, given_sizes, two_choices
from relight.native.library.targets import NAMES, platform_named
from relight.ops.builtins.runtime import MUTED

DESCRIPTION = """\
Compiles an archive or a .pt2 file, in eval mode, to a C library that needs no Python, and a header.
The ARGs are an example of a call. They fix the dtypes, ranks and sizes of tensors, but a size that
is named in capitals, as in `randn:Nx48`, is free. So is one that differs between two examples."""
EXAMPLES = """\
  relight compile silero_vad.jit zeros:512 16000 --output libvad.so
  relight compile silero_vad.jit zeros:512 16000 --also reset_states --output libvad.a
  relight compile policy.pt randn:Nx48 --target linux-aarch64 --bindings cpp --output libpolicy.so
  relight compile unet.pt randn:1x3xHxW --size H=96,192 --output libunet.so"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_example_arguments(parser)
    parser.add_argument(
        "--output",
        metavar="PATH",
        type=Path,
        required=True,
        help="a shared library (.so, .dll, .dylib) or a static one (.a, .lib)",
    )
    parser.add_argument(
        "--also",
        metavar=("METHOD", "ARG"),
        nargs="+",
        action="append",
        default=[],
        help="a further example, of any method; they are called in order",
    )
    parser.add_argument(
        "--size",
        metavar="NAME=A,B",
        type=given_sizes,
        action="append",
        default=[],
        help="one or two sizes that the model accepts for a name (default: found by trying)",
    )
    parser.add_argument(
        "--target", metavar="NAME", help=f"{', '.join(NAMES)} (default: this machine)"
    )
    for flag, meaning in (
        ("--settable", "attributes that a host may assign"),
        ("--bindings", f"more files to write: any of {', '.join(BINDINGS)}"),
    ):
        parser.add_argument(
            flag, metavar="A,B", type=_listed, action="extend", default=[], help=meaning
        )
    add_limit_arguments(parser, "loading and of compiling")


def _listed(text: str) -> list[str]:
    return [name for each in text.split(",") if (name := each.strip())]


class _Examples:
    """The calls on the command line, for any sizes of their names."""

    def __init__(self, options: argparse.Namespace, module: relight.ScriptModule) -> None:
        self._module, self.sources = module, Sources(options.archive)
        self._words = [[options.method or "forward", *options.args], *options.also]
        self._methods = {name: self._method(name) for name, *_ in self._words}

    def _method(self, name: str) -> ScriptMethod:
        """A library's `forward` runs the hooks."""
        owner, _, last = name.rpartition(".")
        return method_at(self._module, owner if last == "forward" else name)

    def calls(self, *choices: Mapping[str, int]) -> list[tuple[str, Call]]:
        """All of them for each choice in turn, so that a `reset` among them comes between."""
        return [
            (name, one_call(words, self._methods[name], self.sources, sizes))
            for sizes in choices
            for name, *words in self._words
        ]

    def check(self, *choices: Sizes) -> None:
        """Raises what the calls do, and leaves no trace of them."""
        calls, context = self.calls(*choices), contextvars.copy_context()
        context.run(MUTED.set, True)
        model, root = self._module._relight_model, self._module._relight_object
        with warnings.catch_warnings(action="ignore"), isolated(model, root):
            for name, call in calls:
                context.run(self._methods[name], *call.args, **call.keywords)

    def for_compile(self, name: str, call: Call) -> list[object] | dict[str, object]:
        formals = self._methods[name]._formals
        if not call.keywords or len(call.args) > len(formals):
            return call.args
        return {each.name: value for each, value in zip(formals, call.args)} | call.keywords


def run(options: argparse.Namespace) -> Report:
    module = relight.load(options.archive, engine="python", limits=limits_of(options)).eval()
    examples = _Examples(options, module)
    examples.calls(names := Names())
    examples.sources.protect(options.output)
    files = Files(options.output, platform_named(options.target), options.bindings)
    if files.import_library:
        examples.sources.protect(files.import_library)
    calls = examples.calls(*two_choices([*names], options.size, examples.check))
    # The report has what the warning would say.
    quiet = warnings.catch_warnings(action="ignore", category=relight.LibraryWarning)
    with quiet, advising(*(call for _, call in calls)):
        report = relight.compile(
            module,
            options.output,
            [(name, examples.for_compile(name, call)) for name, call in calls],
            options.target,
            settable=options.settable,
            bindings=options.bindings,
            precision=options.precision,
        )
    data = dataclasses.asdict(report) | {"files": [*map(str, report.files)]}
    return Report(data, lambda _: [str(report)])
