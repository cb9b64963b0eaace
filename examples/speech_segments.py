"""Prints the speech segments of a 16 kHz mono WAV file, found by Silero VAD.

    pip install --no-deps silero-vad
    python examples/speech_segments.py [FILE.wav]

speech.wav is synthetic: three sentences from espeak-ng, with silence between them.
"""

from __future__ import annotations

import importlib.metadata
import statistics
import sys
import time
import wave
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import relight

RATE, CHUNK = 16000, 512
# Speech starts above the first probability, and ends after a pause below the second.
START_ABOVE, END_BELOW, PAUSE_CHUNKS = 0.5, 0.35, 8


def read_chunks(path: Path) -> np.ndarray:
    try:
        with wave.open(str(path)) as file:
            layout = file.getframerate(), file.getnchannels(), file.getsampwidth()
            data = file.readframes(file.getnframes())
    except (OSError, EOFError, wave.Error) as fault:
        sys.exit(f"cannot read {path} as a WAV file: {fault}")
    if layout != (RATE, 1, 2) or not data:
        sys.exit(f"{path} must hold 16-bit mono audio at {RATE} Hz")
    samples = np.frombuffer(data, "<i2", len(data) // 2).astype(np.float32) / 32768
    return np.pad(samples, (0, -len(samples) % CHUNK)).reshape(-1, CHUNK)


def segments(probabilities: Sequence[float]) -> Iterator[tuple[int, int]]:
    """The first chunk of each segment, and the one after its last."""
    start, end = None, 0
    for index, probability in enumerate([*probabilities, *[0.0] * PAUSE_CHUNKS]):
        if start is None and probability > START_ABOVE:
            start = index
        if probability >= END_BELOW:
            end = index + 1
        elif start is not None and index + 1 - end >= PAUSE_CHUNKS:
            yield start, end
            start = None


def main() -> None:
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("speech.wav")
    chunks = read_chunks(path)
    # Importing the package would import torch, so only its file is looked up.
    package = importlib.metadata.distribution("silero-vad")
    model = relight.load(str(package.locate_file("silero_vad/data/silero_vad.jit")))
    model.warmup(chunks[0], RATE)

    probabilities, seconds = [], []
    for chunk in chunks:
        start = time.perf_counter()
        speech = model(chunk, RATE)
        seconds.append(time.perf_counter() - start)
        probabilities.append(speech.item())

    print(f"{path.name}: {len(chunks) * CHUNK / RATE:.1f} s")
    for first, last in segments(probabilities):
        print(f"  speech from {first * CHUNK / RATE:5.2f} s to {last * CHUNK / RATE:5.2f} s")
    print(f"{statistics.median(seconds) * 1e6:.0f} us per chunk of {1000 * CHUNK // RATE} ms")


if __name__ == "__main__":
    main()
