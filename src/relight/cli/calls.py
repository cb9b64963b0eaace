"""The options that name a call: an archive, one of its methods, and the inputs."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import numpy as np

import relight
from relight.api.objects.method import ScriptMethod
from relight.archive.container import File
from relight.cli.arguments import Call, find_folder, read_call, split_words
from relight.cli.command import number
from relight.cli.files import Sources
from relight.cli.methods import add_method_argument, find_method
from relight.native.dispatch.engine import Mode, Precision
from relight.tensor.dtypes import BY_NAME

_ARGUMENT = """a .npy, .npz or .json file; a literal; or a tensor to make up, as in `zeros:1x48`,
`randn:1x3x224x224` or `ones:1x16:int64`. `name=ARG` gives one by name."""


def add_example_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", metavar="ARCHIVE")
    parser.add_argument("args", metavar="ARG", nargs="*", default=[], help=_ARGUMENT)
    add_method_argument(parser)
    parser.add_argument(
        "--precision",
        choices=get_args(Precision),
        default="exact",
        help="bfloat16 lets compiled float32 products use it where it is faster (default: exact)",
    )


def add_call_arguments(
    parser: argparse.ArgumentParser, engine_default: str = "$RELIGHT_ENGINE, else auto"
) -> None:
    add_example_arguments(parser)
    parser.add_argument("--engine", choices=get_args(Mode), help=f"default: {engine_default}")
    parser.add_argument(
        "--threads", metavar="N", type=number(int), help="for one call (default: one for each CPU)"
    )


def add_limit_arguments(parser: argparse.ArgumentParser, work: str) -> None:
    parser.add_argument(
        "--max-seconds",
        metavar="S",
        type=number(float),
        help=f"limit the time of {work}",
    )
    parser.add_argument(
        "--max-megabytes",
        metavar="N",
        type=number(float),
        help="limit their memory in the same way",
    )


def limits_of(options: argparse.Namespace) -> relight.Limits | None:
    seconds, megabytes = options.max_seconds, options.max_megabytes
    if seconds is None and megabytes is None:
        return None
    return relight.Limits(seconds=seconds, memory=megabytes and math.ceil(megabytes * 1e6))


def load_method(options: argparse.Namespace, limits: relight.Limits | None = None) -> ScriptMethod:
    return method_in(
        options.archive, options.method, options.engine, options.precision, options.threads, limits
    )


def method_in(
    archive: File,
    path: str | None,
    engine: Mode | None,
    precision: Precision,
    threads: int | None,
    limits: relight.Limits | None = None,
) -> ScriptMethod:
    """In eval mode."""
    if threads is not None:
        relight.set_num_threads(threads)
    module = relight.load(archive, engine=engine, limits=limits, precision=precision)
    return method_at(module.eval(), path)


def method_at(module: relight.ScriptModule, path: str | None) -> ScriptMethod:
    owner, function = find_method(module._relight_object, path, with_hooks=True)
    if owner.type.lack:
        raise relight.Error(f"relight does not support {owner.type.lack}")
    return ScriptMethod(function, owner, module._relight_model)


def one_call(
    texts: Sequence[str],
    method: ScriptMethod,
    sources: Sources | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Call:
    words = split_words(texts, method._formals)
    if (position := find_folder(words, method._formals)) is not None:
        raise relight.Error(f"{words[position].text!r} is a folder, which only `run` takes")
    return read_call(words, method._formals, sources or Sources(), sizes)


@contextlib.contextmanager
def advising(*calls: Call) -> Iterator[None]:
    """NumPy's default dtypes are seldom a model's, and an operator's error does not say so."""
    try:
        yield
    except relight.ExecutionError as error:
        given = (each for call in calls for each in (*call.args, *call.keywords.values()))
        dtypes = {value.dtype.name for value in given if isinstance(value, np.ndarray)}
        words = set(error.args[0].lower().replace(",", " ").split())
        for name, advice in (
            ("float64", "save it with `.astype(numpy.float32)`"),
            ("int64", "in a list, write `1.0` for `1`"),
        ):
            if name in dtypes and words & {name, BY_NAME[name].title.lower()}:
                raise relight.Error(
                    f"{error}\nhelp: an argument is {name}, and most models take float32: {advice}"
                ) from None
        raise
