"""Runs an archive in PyTorch itself, for the commands that compare relight with it."""

from __future__ import annotations

import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils import _pytree

from relight.archive.survey import is_exported
from relight.bridge.composites import snapshot
from relight.bridge.values import mapped, to_tensor
from relight.errors import Error, raise_if_from_handler

VERSION: str = torch.__version__
_CONTAINERS = ("builtins.", "collections.", "torch.fx.immutable_collections.")


class TorchError(Error):
    """PyTorch failed, and not relight."""


@contextlib.contextmanager
def _in_torch(doing: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as fault:
        raise_if_from_handler(fault)
        # Before this line comes a traceback of the model.
        cause = str(fault).strip().rpartition("\n")[2]
        raise TorchError(f"PyTorch cannot {doing}: {cause}") from None


def _to_torch(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return to_tensor(value.astype(value.dtype.newbyteorder("=")))


def _from_torch(value: Any) -> Any:
    if isinstance(value, torch.Future):
        return mapped(value.wait(), _from_torch)
    if isinstance(value, torch.Tensor):
        return snapshot(value)
    return str(value) if isinstance(value, torch.device) else value


def _without_classes(text: str) -> Any:
    """Reads a tree spec with a tuple for each class, whose package this process may not have."""

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        name = "children_spec" in node and node["type"]
        is_class = name and (name == "collections.namedtuple" or not name.startswith(_CONTAINERS))
        return node | {"type": "builtins.tuple", "context": "null"} if is_class else node

    return _pytree.treespec_loads(json.dumps(json.loads(text, object_hook=plain)))


def _exported_module(archive: str, path: str | None) -> Any:
    """`path` starts with the name of a program, if the file has several."""
    name = (path or "").removesuffix("forward").removesuffix(".")
    reading = mock.patch("torch._export.serde.serialize.treespec_loads", _without_classes)
    with reading, open(archive, "rb") as file:
        if not name:
            return torch.export.load(file).module()
        from torch.export.pt2_archive._package import load_pt2

        return load_pt2(file).exported_programs[name].module()


class Reference:
    """One method of an archive, in eval mode. `path` is dotted, and None means the module's call.

    Like relight's, its parameters track no gradients, though the model may ask for others.
    """

    def __init__(self, archive: str, path: str | None, is_optimized: bool = False) -> None:
        with _in_torch("load it"):
            if is_exported(archive):
                module, path = _exported_module(archive, path), None
            else:
                module = torch.jit.load(archive, map_location="cpu").eval()
            for parameter in module.parameters():
                parameter.requires_grad_(False)
            if is_optimized:
                kept = [path] if path and path != "forward" else None
                module = torch.jit.optimize_for_inference(torch.jit.freeze(module, kept), kept)
            self._method = functools.reduce(getattr, path.split(".") if path else (), module)
        self.has_drawn = False

    def bound(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[[], Any]:
        """A call on copies of these arguments, with nothing around it to be timed."""
        return functools.partial(
            self._method, *mapped(args, _to_torch), **mapped(keywords, _to_torch)
        )

    def answer(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """The result, and the arguments and keywords as the call left them, all in NumPy."""
        random_state = torch.get_rng_state()
        with _in_torch("make this call"):
            call: Any = self.bound(args, keywords)
            result = call()
            self.has_drawn |= not torch.equal(random_state, torch.get_rng_state())
            outcome: tuple[Any, Any, Any] = mapped((result, call.args, call.keywords), _from_torch)
        return outcome


def set_num_threads(count: int) -> None:
    torch.set_num_threads(count)
