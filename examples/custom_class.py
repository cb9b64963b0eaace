"""Supplies, in Python, a class that an archive took from C++: `torch.classes.text.Vocabulary`.

    python examples/custom_class.py [TEXT]

An archive holds only such a class's name, and the state of its instances. This makes one that
rates a review, and then loads and runs it as you would any other.
"""

import io
import re
import sys

import numpy as np

import relight
from relight import Tensor

MOODS = {"awful": -2.0, "dull": -1.0, "good": 1.0, "wonderful": 2.0}


@relight.custom_class("text::Vocabulary")
class Vocabulary:
    """Its methods run in Python, so they may use any library. Their annotations are the schemas."""

    def __init__(self, words: list[str]) -> None:
        self.numbers = {word: number for number, word in enumerate(words)}

    def encode(self, text: str) -> np.ndarray:
        words = re.findall(r"\w+", text.casefold())
        return np.array([self.numbers[word] for word in words if word in self.numbers], np.int64)

    def __getstate__(self) -> list[str]:
        return list(self.numbers)

    def __setstate__(self, words: list[str]) -> None:
        self.__init__(words)


VOCABULARY = Vocabulary(list(MOODS))
WEIGHTS = np.float32(list(MOODS.values()))


@relight.script
def rate(text: str) -> Tensor:
    """The probability that the review is a kind one."""
    return WEIGHTS[VOCABULARY.encode(text)].sum().sigmoid()


def main() -> None:
    archive = io.BytesIO(rate.save_to_buffer())
    model = relight.load(archive)  # The class has to be registered by now.
    for review in sys.argv[1:] or ["Good acting, WONDERFUL music.", "Dull, dull, dull.", "A film."]:
        print(f"{model(review):.3f}  {review}")


if __name__ == "__main__":
    main()
