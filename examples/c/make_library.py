"""Compiles Silero VAD to libvad.so and libvad.h, in the current folder.

pip install --no-deps silero-vad
"""

import importlib.metadata

import numpy as np

import relight

if __name__ == "__main__":
    # Importing the package would import torch, so only its file is looked up.
    package = importlib.metadata.distribution("silero-vad")
    model = relight.load(str(package.locate_file("silero_vad/data/silero_vad.jit")))
    print(relight.compile(model, "libvad.so", [("forward", (np.zeros(512, np.float32), 16000))]))
