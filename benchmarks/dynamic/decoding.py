"""Programs that turn scores into sequences."""

import torch
from torch import Tensor, nn


class NucleusSampling(nn.Module):
    """Top-p sampling from a recurrent language model, with a repetition penalty."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(200, 48)
        self.cell = nn.GRUCell(48, 64)
        self.head = nn.Linear(64, 200)

    def forward(self, prompt: list[int], top_p: float, penalty: float, seed: int) -> list[int]:
        torch.manual_seed(seed)
        tokens, hidden = prompt.copy(), torch.zeros(1, 64)
        for token in prompt[:-1]:
            hidden = self.cell(self.embed(torch.tensor([token])), hidden)
        for _ in range(32):
            hidden = self.cell(self.embed(torch.tensor([tokens[-1]])), hidden)
            logits, seen = self.head(hidden)[0] * 8, torch.tensor(tokens)
            repeated = logits.gather(0, seen)
            logits.scatter_(
                0, seen, torch.where(repeated < 0, repeated * penalty, repeated / penalty)
            )
            ranked, order = torch.sort(logits, descending=True)
            dropped = ranked.softmax(-1).cumsum(-1) > top_p
            dropped[1:] = dropped[:-1].clone()
            dropped[0] = False
            logits[order[dropped]] = -float("inf")
            tokens.append(int(torch.multinomial(logits.softmax(-1), 1).item()))
            if tokens[-1] < 3:
                break
        return tokens


class Viterbi(nn.Module):
    """The best tags of a conditional random field, for each sentence of a padded batch."""

    def __init__(self) -> None:
        super().__init__()
        self.emit = nn.Linear(32, 12)
        self.transitions = nn.Parameter(torch.randn(12, 12))

    def forward(self, features: Tensor, lengths: Tensor) -> list[tuple[list[int], float]]:
        emissions = self.emit(features)
        paths: list[tuple[list[int], float]] = []
        for row in range(features.size(0)):
            score = emissions[row, 0]
            pointers: list[Tensor] = []
            for t in range(1, int(lengths[row])):
                score, previous = (score.unsqueeze(1) + self.transitions).max(dim=0)
                score = score + emissions[row, t]
                pointers.append(previous)
            tags = [int(score.argmax())]
            pointers.reverse()
            for previous in pointers:
                tags.append(int(previous[tags[-1]]))
            tags.reverse()
            paths.append((tags, float(score.max())))
        return paths


class CtcWords(nn.Module):
    """Greedy CTC decoding into words, each with its frames and its mean confidence."""

    def __init__(self) -> None:
        super().__init__()
        self.acoustic = nn.Conv1d(16, 28, 3, padding=1)
        self.labels = list("-|abcdefghijklmnopqrstuvwxyz")
        self.acoustic.bias.data[:2] += torch.tensor([1.0, 0.6])

    def forward(self, frames: Tensor) -> list[tuple[str, int, int, float]]:
        confidence, best = self.acoustic(frames.t()[None])[0].softmax(0).max(0)
        labels, counts = torch.unique_consecutive(best, return_counts=True)
        ends = counts.cumsum(0)
        words: list[tuple[str, int, int, float]] = []
        letters: list[str] = []
        start = 0
        for i in range(labels.numel()):
            label, end = self.labels[int(labels[i])], int(ends[i])
            if label == "|":
                if len(letters) > 0:
                    words.append(
                        ("".join(letters), start, end, float(confidence[start:end].mean()))
                    )
                letters.clear()
                start = end
            elif label != "-":
                letters.append(label)
        return words


class _Exit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 10)
        self.body = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x + self.body(self.norm(x))
        return x, self.head(x) * 4


class EarlyExit(nn.Module):
    """Each row leaves the network at the first layer that is sure of its class."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Exit(48) for _ in range(6))

    def forward(self, x: Tensor, most_entropy: float) -> dict[str, Tensor]:
        classes = torch.full([x.size(0)], -1, dtype=torch.long)
        depths, active = torch.zeros_like(classes), torch.arange(x.size(0))
        for depth, layer in enumerate(self.layers):
            if active.numel() > 0:
                x, logits = layer(x)
                is_sure = -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1) < most_entropy
                if is_sure.any():
                    classes[active[is_sure]] = logits[is_sure].argmax(-1)
                    depths[active[is_sure]] = depth + 1
                    x, active = x[~is_sure], active[~is_sure]
        return {"classes": classes, "depths": depths}
