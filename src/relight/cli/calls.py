"""The arguments that name a call: an archive, one of its methods, and the inputs."""

from __future__ import annotations

import argparse
from typing import Any, get_args

import relight
from relight.api.method import ScriptMethod
from relight.api.module import ScriptObject
from relight.cli.inputs import parse_argument
from relight.native.dispatch import Mode
from relight.types.structural import ANY


def add_call_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", metavar="ARCHIVE")
    parser.add_argument(
        "args",
        metavar="ARG",
        nargs="*",
        default=[],
        help="a .npy file, or a Python or JSON literal",
    )
    parser.add_argument(
        "--method", help="the method to call, such as `encoder.forward` (default: forward)"
    )
    parser.add_argument(
        "--engine", choices=get_args(Mode), help="default: $RELIGHT_ENGINE, else auto"
    )


def load_call(options: argparse.Namespace) -> tuple[ScriptMethod, list[Any]]:
    module = relight.load(options.archive, engine=options.engine).eval()
    method = _find_method(module, options.method)
    formals = method._function.schema.arguments[1:]
    return method, [
        parse_argument(text, formals[position].type if position < len(formals) else ANY)
        for position, text in enumerate(options.args)
    ]


def _find_method(module: relight.ScriptModule, path: str | None) -> ScriptMethod:
    found: object = module
    for name in path.split(".") if path else ():
        if not isinstance(found, ScriptObject):
            break
        found = found.__getattr__(name)
    else:
        if isinstance(found, relight.ScriptModule):
            return found._relight_forward()
        if isinstance(found, ScriptMethod):
            return found
    raise relight.Error(f"`{path}` is not a method")
