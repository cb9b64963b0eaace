"""examples/c: Silero's library, called through its typed functions."""

import runpy

import torch
from support.corpus import silero_archive
from support.hosts import EXAMPLES, build, make_example_library, needs_linux, run


@needs_linux
def test_it_finds_the_segments_that_pytorch_does(tmp_path):
    model = torch.jit.load(silero_archive())
    python = runpy.run_path(str(EXAMPLES / "speech_segments.py"))
    chunks = python["read_chunks"](str(EXAMPLES / "speech.wav"))
    with torch.no_grad():
        speech = [model(torch.from_numpy(chunk), 16000).item() for chunk in chunks]
    expected = [f"speech from {a:5.2f} s to {b:5.2f} s" for a, b in python["segments"](speech)]
    assert len(expected) == 3

    make_example_library("c", folder=tmp_path)
    program = build(EXAMPLES / "c/speech_segments.c", "./libvad.so", folder=tmp_path)
    assert run(program, EXAMPLES / "speech.wav", folder=tmp_path).splitlines() == expected
    assert "WAV file" in run(program, "libvad.h", folder=tmp_path, status=1)
