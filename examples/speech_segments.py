"""Prints each stretch of speech in 16 kHz mono audio as soon as it ends, found by Silero VAD.

    pip install --no-deps silero-vad
    python examples/speech_segments.py [FILE.wav]
    arecord -r 16000 -f S16_LE | python examples/speech_segments.py /dev/stdin

speech.wav is synthetic: three sentences from espeak-ng, with silence between them.
"""

import importlib.metadata
import itertools
import sys
import time
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import relight

RATE, CHUNK = 16000, 512
# Speech starts above the first probability, and ends after a pause below the second.
START_ABOVE, END_BELOW, PAUSE_CHUNKS = 0.5, 0.35, 8


def read_chunks(path: str) -> Iterator[np.ndarray]:
    try:
        with wave.open(path) as file:
            if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
                sys.exit(f"{path} must hold 16-bit mono audio at {RATE} Hz")
            while data := file.readframes(CHUNK):
                samples = np.frombuffer(data.ljust(2 * CHUNK, b"\0"), np.int16)
                yield samples.astype(np.float32) / 32768
    except (OSError, EOFError, wave.Error) as fault:
        sys.exit(f"cannot read {path} as a WAV file: {str(fault) or 'it ends too soon'}")


def segments(probabilities: Iterable[float]) -> Iterator[tuple[float, float]]:
    """The start and the end of each, in seconds."""
    start, end = None, 0
    for index, probability in enumerate(itertools.chain(probabilities, [0.0] * PAUSE_CHUNKS)):
        if start is None and probability > START_ABOVE:
            start = index
        if probability >= END_BELOW:
            end = index + 1
        elif start is not None and index + 1 - end >= PAUSE_CHUNKS:
            yield start * CHUNK / RATE, end * CHUNK / RATE
            start = None


def main() -> None:
    path = sys.argv[1] if len(sys.argv) > 1 else str(Path(__file__).with_name("speech.wav"))
    # Importing the package would import torch, so only its file is looked up.
    package = importlib.metadata.distribution("silero-vad")
    model = relight.load(str(package.locate_file("silero_vad/data/silero_vad.jit")))
    model.warmup(np.zeros(CHUNK, np.float32), RATE)
    count, seconds = 0, 0.0

    def listen(chunk: np.ndarray) -> float:
        nonlocal count, seconds
        before = time.perf_counter()
        speech = model(chunk, RATE)  # The model remembers the chunks before this one.
        count, seconds = count + 1, seconds + time.perf_counter() - before
        return speech.item()

    for start, end in segments(map(listen, read_chunks(path))):
        print(f"speech from {start:5.2f} s to {end:5.2f} s", flush=True)
    if not count:
        sys.exit(f"{path} holds no audio")
    print(
        f"{count * CHUNK / RATE:.1f} s of audio; "
        f"{seconds / count * 1e6:.0f} us per chunk of {1000 * CHUNK // RATE} ms"
    )


if __name__ == "__main__":
    main()
