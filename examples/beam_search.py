"""A scripted beam search, over a model of which word follows which.

    python examples/beam_search.py [ARCHIVE.pt]

With a path, it also saves the search there, for `relight.load`, PyTorch or libtorch.
"""

import enum
import itertools
import sys
from typing import NamedTuple

import numpy as np

import relight
from relight import Tensor

TEXT = """. the cat sat . the cat sat . the cat hid . the cat slept . the dog sat . the bird hid .
we won . we won . we won . a fox ran far away . a fox ran far away ."""
WORDS = sorted(set(TEXT.split()))
STOP = WORDS.index(".")


class Ranking(enum.Enum):
    TOTAL = 1
    PER_WORD = 2  # A total favours short sentences.


class Hypothesis(NamedTuple):
    words: list[int]
    log_probability: float


def merit(hypothesis: Hypothesis, ranking: Ranking) -> float:
    if ranking is Ranking.PER_WORD:
        return hypothesis.log_probability / len(hypothesis.words)
    return hypothesis.log_probability


@relight.script
def beam_search(logits: Tensor, width: int, longest: int, ranking: Ranking) -> list[Hypothesis]:
    """The best `width` sentences that it finds. `logits[a, b]` scores word `b` after word `a`."""
    table = logits.log_softmax(-1)
    beam, finished = [Hypothesis([], 0.0)], []
    for _ in range(longest):
        candidates = []
        for words, so_far in beam:
            scores, choices = table[words[-1] if words else STOP].topk(min(width, len(table)))
            for score, word in zip(scores, choices):
                candidates.append(Hypothesis([*words, int(word)], so_far + float(score)))
        best = sorted(candidates, key=lambda each: -each.log_probability)[:width]
        finished += [each for each in best if each.words[-1] == STOP]
        beam = [each for each in best if each.words[-1] != STOP]
    return sorted(finished, key=lambda each: -merit(each, ranking))[:width]


def bigram_logits() -> np.ndarray:
    counts = np.full((len(WORDS), len(WORDS)), 0.001)
    for first, second in itertools.pairwise(map(WORDS.index, TEXT.split())):
        counts[first, second] += 1
    return np.log(counts)


def main() -> None:
    for width, ranking in itertools.product((1, 8), Ranking):
        best = beam_search(bigram_logits(), width, 6, ranking)[0]
        sentence = " ".join(WORDS[word] for word in best.words)
        print(f"width {width}, by {ranking.name:8}  {best.log_probability:.4f}  {sentence}")
    if len(sys.argv) > 1:
        relight.save(beam_search, sys.argv[1])


if __name__ == "__main__":
    main()
