"""Finds the published archives: the corpus, and Silero's."""

import functools
import importlib.metadata
import sys
from pathlib import Path
from unittest import mock

import pytest

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
_ABSENT = "../shared/corpus is absent"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=_ABSENT)


def corpus_case(name, folder="public"):
    if not CORPUS.is_dir():
        pytest.skip(_ABSENT, allow_module_level=True)
    with mock.patch.object(sys, "path", [str(CORPUS), *sys.path]):
        import cases
    return cases, cases.read(CORPUS / folder / name)


def silero_archive():
    """Importing the package would import torch, so only its file is looked up."""
    try:
        package = importlib.metadata.distribution("silero-vad")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs silero-vad")
    return package.locate_file("silero_vad/data/silero_vad.jit")


NAMES = sorted(path.name for path in CORPUS.glob("public/*"))
ALWAYS_NATIVE = [
    *("silero-vad", "silero-vad-v4", "silero-vad-v5", "unitree-g1-lstm-policy"),
    *(
        "g1-normalised-lstm-policy",
        "anymal-actuator-lstm",
        "l4w4-policy-with-print",
        "a1-vector-quantizer",
    ),
]


def method_of(module, call):
    return functools.reduce(getattr, call.method.split("."), module)
