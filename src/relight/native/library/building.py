"""Builds a library's files in a folder, from its methods and their examples."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from relight.native.library.contents import Attribute, Contents
from relight.native.library.coverage.methods import Coverage, Method
from relight.native.library.coverage.world import Gap
from relight.native.library.image_objects import write_image
from relight.native.library.signatures import Signature, described, signature_of
from relight.native.library.targets import Platform
from relight.values.objects import Object


class Source(NamedTuple):
    """What a library is made of. `constants` are the values that its code holds."""

    module: Object | None
    constants: Any
    methods: Sequence[Method]
    settable: Sequence[tuple[Object, int]]


class Built(NamedTuple):
    objects: list[Path]
    signatures: list[Signature]
    attributes: list[Attribute]
    # By the name of the method.
    gaps: dict[str, list[Gap]]


def entry_of(name: str) -> str:
    return f"{name}_model"


def build(
    source: Source, name: str, platform: Platform, folder: Path, may_use_bfloat16: bool
) -> Built:
    """`name` is a C identifier. The module has to be a copy, since this marks what is state."""
    for method in source.methods:
        for type_ in (*(each.type for each in method.formals), method.function.schema.result):
            described(type_, lambda _: [], ())
    root = source.module, source.constants
    target = platform.target._replace(stands_alone=True, may_use_bfloat16=may_use_bfloat16)
    coverage = Coverage(root, source.methods, source.settable, target)
    signatures = [signature_of(each, coverage.world) for each in coverage.methods]
    contents = Contents(coverage, platform)
    attributes = contents.attributes(source.module, source.settable)
    files = source.module.type.extra_files if source.module else {}
    model = contents.model(
        name, signatures, attributes, {key: files[key] for key in files if "\0" not in key}
    )
    data = write_image(contents.image, model, entry_of(name), platform, folder)
    gaps = {each.method.name: each.gaps for each in coverage.methods}
    return Built([*data, *contents.objects.write(folder)], signatures, attributes, gaps)
