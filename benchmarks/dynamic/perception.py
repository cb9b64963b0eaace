"""Programs on boxes, graphs and sound. Two of them keep state between calls."""

import torch
from torch import Tensor, nn


def _overlaps(box: Tensor, others: Tensor) -> Tensor:
    sides = torch.min(box[2:], others[:, 2:]) - torch.max(box[:2], others[:, :2])
    shared = sides.clamp(min=0).prod(dim=1)
    areas = (others[:, 2] - others[:, 0]) * (others[:, 3] - others[:, 1])
    return shared / ((box[2] - box[0]) * (box[3] - box[1]) + areas - shared)


class SoftNms(nn.Module):
    """Gaussian soft suppression: neighbours of a chosen box lose score, and may drop out."""

    def forward(self, boxes: Tensor, scores: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
        numbers = torch.arange(scores.size(0))
        kept, kept_scores = [], []
        while scores.numel() > 0:
            top = scores.argmax()
            kept.append(numbers[top])
            kept_scores.append(scores[top])
            scores = scores * torch.exp(-(_overlaps(boxes[top], boxes) ** 2) / sigma)
            stays = scores > 0.2
            stays[top] = False
            boxes, scores, numbers = boxes[stays], scores[stays], numbers[stays]
        return torch.stack(kept), torch.stack(kept_scores)


class Track:
    def __init__(self, box: Tensor) -> None:
        self.box = box
        self.velocity = torch.zeros_like(box)
        self.hits = 1
        self.misses = 0

    def update(self, box: Tensor) -> None:
        self.velocity = 0.7 * self.velocity + 0.3 * (box - self.box)
        self.box = box
        self.hits += 1
        self.misses = 0


class Tracker(nn.Module):
    """Matches each frame's boxes greedily to a dict of tracks."""

    tracks: dict[int, Track]

    def __init__(self) -> None:
        super().__init__()
        self.tracks, self.next_number = {}, 0

    def forward(self, boxes: Tensor) -> dict[int, Tensor]:
        is_free = torch.ones(boxes.size(0), dtype=torch.bool)
        lost: list[int] = []
        for number, track in self.tracks.items():
            overlap, best = (_overlaps(track.box + track.velocity, boxes) * is_free).max(0)
            if overlap > 0.3:
                track.update(boxes[best].clone())
                is_free[best] = False
            else:
                track.misses += 1
                if track.misses > 2:
                    lost.append(number)
        for number in lost:
            del self.tracks[number]
        for box in boxes[is_free]:
            self.tracks[self.next_number] = Track(box)
            self.next_number += 1
        confirmed: dict[int, Tensor] = {}
        for number, track in self.tracks.items():
            if track.hits >= 3 and track.misses == 0:
                confirmed[number] = track.box
        return confirmed


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message, self.score = nn.Linear(width, width), nn.Linear(2 * width, 1)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        source, target = edges[0], edges[1]
        weights = self.score(torch.cat([x[source], x[target]], -1)).tanh().exp()
        totals = x.new_zeros(x.size(0), 1).index_add_(0, target, weights)
        messages = self.message(x)[source] * weights / totals[target]
        spread = target.unsqueeze(-1).expand_as(messages)
        return torch.relu(x + torch.zeros_like(x).scatter_add_(0, spread, messages))


class GraphNetwork(nn.Module):
    """Attention over a batch of graphs, which drops self-loops and prunes nodes between layers."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Attention(16) for _ in range(3))
        self.gate, self.head = nn.Linear(16, 1), nn.Linear(16, 4)

    def forward(self, x: Tensor, edges: Tensor, graphs: Tensor) -> Tensor:
        count = int(graphs.max()) + 1
        edges = edges[:, edges[0] != edges[1]]
        for layer in self.layers:
            x = layer(x, edges)
            stays = self.gate(x).squeeze(-1) > -0.5
            renumbered = stays.long().cumsum(0) - 1
            edges = renumbered[edges[:, stays[edges[0]] & stays[edges[1]]]]
            x, graphs = x[stays], graphs[stays]
        sizes = torch.bincount(graphs, minlength=count).clamp(min=1)
        return self.head(x.new_zeros(count, 16).index_add_(0, graphs, x) / sizes[:, None])


class Echo(nn.Module):
    """A feedback delay in a ring buffer, and a limiter, for blocks of any length."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("ring", torch.zeros(2, 4096))
        self.position, self.gain = 0, 1.0

    def forward(self, block: Tensor, delay: int, feedback: float) -> Tensor:
        out, size, done = torch.empty_like(block), self.ring.size(1), 0
        while done < block.size(1):
            read = (self.position - delay) % size
            count = min([block.size(1) - done, delay, size - read, size - self.position])
            dry, wet = block[:, done : done + count], self.ring[:, read : read + count]
            out[:, done : done + count] = dry + 0.5 * wet
            self.ring[:, self.position : self.position + count] = torch.tanh(dry + feedback * wet)
            self.position = (self.position + count) % size
            done += count
        peak = out.abs().max().item()
        goal = 1.0 / float(peak) if peak > 1.0 else 1.0
        ramp = torch.linspace(self.gain, goal, block.size(1))
        self.gain = goal
        return out * ramp
