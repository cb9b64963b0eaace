"""Programs with no tensors. Every runtime that is timed on one takes this same source."""

import math


def edit_distance(a: list[int], b: list[int]) -> int:
    previous = [j for j in range(len(b) + 1)]  # noqa: C416 (TorchScript has no `list(range())`)
    for i in range(1, len(a) + 1):
        current = [i] * (len(b) + 1)
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            current[j] = min(min(previous[j] + 1, current[j - 1] + 1), previous[j - 1] + cost)
        previous = current
    return previous[len(b)]


def n_body(start: list[float], masses: list[float]) -> float:
    """The kinetic energy after 1,000 steps. `start` holds x, y and z for each body."""
    count, dt = len(masses), 0.001
    position = [value for value in start]  # noqa: C416 (Numba has no `list(array)`)
    velocity = [0.0] * (3 * count)
    for _ in range(1000):
        for i in range(count):
            for j in range(i + 1, count):
                dx = position[3 * i] - position[3 * j]
                dy = position[3 * i + 1] - position[3 * j + 1]
                dz = position[3 * i + 2] - position[3 * j + 2]
                squared = dx * dx + dy * dy + dz * dz + 0.1
                pull = dt / (squared * math.sqrt(squared))
                velocity[3 * i] -= dx * masses[j] * pull
                velocity[3 * i + 1] -= dy * masses[j] * pull
                velocity[3 * i + 2] -= dz * masses[j] * pull
                velocity[3 * j] += dx * masses[i] * pull
                velocity[3 * j + 1] += dy * masses[i] * pull
                velocity[3 * j + 2] += dz * masses[i] * pull
        for k in range(3 * count):
            position[k] += dt * velocity[k]
    energy = 0.0
    for k in range(3 * count):
        energy += 0.5 * masses[k // 3] * velocity[k] * velocity[k]
    return energy


def word_pieces(text: str, vocabulary: dict[str, int]) -> list[int]:
    """Cuts each word into the longest pieces that the vocabulary has."""
    numbers: list[int] = []
    for word in text.lower().split():
        start = 0
        while start < len(word):
            mark, end = "##" if start > 0 else "", len(word)
            while end > start and mark + word[start:end] not in vocabulary:
                end -= 1
            numbers.append(vocabulary.get(mark + word[start:end], 0))
            start = max(end, start + 1)
    return numbers


def byte_pair_merges(text: str, count: int) -> list[str]:
    """The first merges that byte-pair encoding learns from a text."""
    frequencies: dict[str, int] = {}
    for word in text.split():
        frequencies[word] = frequencies.get(word, 0) + 1
    words = [(list(word), times) for word, times in frequencies.items()]
    merges: list[str] = []
    for _ in range(count):
        pairs: dict[str, int] = {}
        for pieces, times in words:
            for i in range(len(pieces) - 1):
                pair = pieces[i] + " " + pieces[i + 1]
                pairs[pair] = pairs.get(pair, 0) + times
        ranked = [(-times, pair) for pair, times in pairs.items()]
        ranked.sort()
        merges.append(ranked[0][1])
        left, _space, right = ranked[0][1].partition(" ")
        for pieces, _times in words:
            i = 0
            while i < len(pieces) - 1:
                if pieces[i] == left and pieces[i + 1] == right:
                    pieces[i] = left + pieces.pop(i + 1)
                i += 1
    return merges
