"""Loops over small tensors whose shapes depend on their values."""

import torch
from torch import Tensor


def suppress_by_coordinates(boxes: Tensor, scores: Tensor, threshold: float) -> list[int]:
    x1, y1, x2, y2 = boxes[:, 0], boxes[:, 1], boxes[:, 2], boxes[:, 3]
    areas = (x2 - x1) * (y2 - y1)
    order = scores.argsort(descending=True)
    keep: list[int] = []
    while order.numel() > 0:
        i = int(order[0])
        keep.append(i)
        rest = order[1:]
        xx1 = torch.max(x1[i], x1[rest])
        yy1 = torch.max(y1[i], y1[rest])
        xx2 = torch.min(x2[i], x2[rest])
        yy2 = torch.min(y2[i], y2[rest])
        inter = (xx2 - xx1).clamp(min=0) * (yy2 - yy1).clamp(min=0)
        iou = inter / (areas[i] + areas[rest] - inter)
        order = rest[iou <= threshold]
    return keep


def suppress_by_corners(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    _, order = scores.sort(0, descending=True)
    keep: list[Tensor] = []
    while order.numel() > 0:
        i = order[0]
        keep.append(i)
        if order.numel() == 1:
            break
        others = boxes[order[1:]]
        lt = torch.max(boxes[i, :2], others[:, :2])
        rb = torch.min(boxes[i, 2:], others[:, 2:])
        wh = (rb - lt).clamp(min=0)
        inter = wh[:, 0] * wh[:, 1]
        iou = inter / (areas[i] + areas[order[1:]] - inter)
        ids = (iou <= threshold).nonzero().squeeze(1)
        order = order[ids + 1]
    return torch.stack(keep)


def suppress_by_numbers(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(1)
    areas = (x2 - x1 + 1) * (y2 - y1 + 1)
    order = torch.argsort(scores, descending=True)
    keep = torch.zeros(boxes.size(0), dtype=torch.long)
    count = 0
    while order.size(0) > 0:
        i = int(order[0].item())
        keep[count] = i
        count += 1
        order = order[1:]
        xx1 = torch.index_select(x1, 0, order).clamp(min=float(x1[i]))
        yy1 = torch.index_select(y1, 0, order).clamp(min=float(y1[i]))
        xx2 = torch.index_select(x2, 0, order).clamp(max=float(x2[i]))
        yy2 = torch.index_select(y2, 0, order).clamp(max=float(y2[i]))
        w = torch.clamp(xx2 - xx1 + 1, min=0.0)
        h = torch.clamp(yy2 - yy1 + 1, min=0.0)
        inter = w * h
        union = torch.index_select(areas, 0, order) - inter + areas[i]
        order = torch.masked_select(order, (inter / union).le(threshold))
    return keep[:count]


def area(b: Tensor) -> Tensor:
    return (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    lt = torch.max(a[:, None, :2], b[:, :2])
    rb = torch.min(a[:, None, 2:], b[:, 2:])
    inter = (rb - lt).clamp(min=0).prod(2)
    return inter / (area(a)[:, None] + area(b) - inter)


def suppress_by_calls(boxes: Tensor, scores: Tensor, threshold: float) -> list[int]:
    order = scores.argsort(descending=True)
    keep: list[int] = []
    while len(order) > 0:
        i = int(order[0])
        keep.append(i)
        iou = box_iou(boxes[i].unsqueeze(0), boxes[order[1:]]).squeeze(0)
        order = order[torch.where(iou <= threshold)[0] + 1]
    return keep


def beam_search(table: Tensor, width: int, steps: int) -> tuple[Tensor, Tensor]:
    vocab = table.size(1)
    seqs = torch.ones(1, 1, dtype=torch.long)
    scores = torch.zeros(1)
    for _ in range(steps):
        logp = torch.log_softmax(table[seqs[:, -1]], -1) + scores.unsqueeze(1)
        best, flat = logp.view(-1).topk(width)
        parent = torch.div(flat, vocab, rounding_mode="floor")
        token = flat % vocab
        seqs = torch.cat([seqs[parent], token.unsqueeze(1)], 1)
        alive = token != 0
        seqs = seqs[alive]
        scores = best[alive]
        if not bool(alive.any()):
            break
    return seqs, scores


def masked_roots(target: Tensor) -> tuple[Tensor, Tensor]:
    x = target.clone()
    active = torch.ones_like(x, dtype=torch.bool)
    count = torch.zeros_like(x, dtype=torch.long)
    while bool(active.any()):
        cur = x[active]
        x[active] = cur - 0.2 * (cur - target[active] / cur)
        count[active] += 1
        active = (x * x - target).abs() > 1e-3
    return x, count


def farthest_points(points: Tensor, n: int) -> Tensor:
    chosen = torch.zeros(n, dtype=torch.long)
    dist = torch.full([points.size(0)], 1e3)
    far = 0
    for i in range(n):
        chosen[i] = far
        d = ((points - points[far]) ** 2).sum(-1)
        mask = d < dist
        dist[mask] = d[mask]
        far = int(torch.argmax(dist))
    return chosen
