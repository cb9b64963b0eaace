"""Programs that iterate until a number is good enough."""

import math

import torch
from torch import Tensor, nn


class AdaptiveOde(nn.Module):
    """A neural ODE, by the Bogacki-Shampine pair with control of the step size."""

    def __init__(self) -> None:
        super().__init__()
        self.field = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 4)).double()

    def slope(self, t: float, y: Tensor) -> Tensor:
        return 3 * self.field(y) - 0.1 * y + math.sin(2 * t)

    def forward(self, y: Tensor, end: float, tolerance: float) -> tuple[Tensor, list[float]]:
        t, h, first = 0.0, 0.1, self.slope(0.0, y)
        states, times = [y], [t]
        while t < end:
            h = min(h, end - t)
            second = self.slope(t + h / 2, y + h / 2 * first)
            third = self.slope(t + 0.75 * h, y + 0.75 * h * second)
            trial = y + h * (2 * first + 3 * second + 4 * third) / 9
            last = self.slope(t + h, trial)
            error = h * (-5 * first / 72 + second / 12 + third / 9 - last / 8)
            scale = tolerance * (1 + torch.maximum(y.abs(), trial.abs()))
            ratio = float((error / scale).pow(2).mean().sqrt())
            if ratio <= 1:
                t, y, first = t + h, trial, last
                states.append(y)
                times.append(t)
            h *= min(5.0, max(0.2, 0.9 * max(ratio, 1e-10) ** (-1 / 3)))
        return torch.stack(states), times


class KMeans(nn.Module):
    """Lloyd's algorithm, until no point changes its cluster."""

    def forward(self, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
        centres = points[:k].clone()
        owners = torch.full([points.size(0)], -1, dtype=torch.long)
        for _ in range(50):
            nearest = (points[:, None] - centres[None]).pow(2).sum(-1).argmin(1)
            if torch.equal(nearest, owners):
                break
            owners = nearest
            for cluster in range(k):
                members = points[owners == cluster]
                if len(members) > 0:
                    centres[cluster] = members.mean(0)
        return centres, torch.bincount(owners, minlength=k)


class Langevin(nn.Module):
    """Metropolis-adjusted Langevin steps on a learned energy."""

    def __init__(self) -> None:
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(8, 32), nn.Softplus(), nn.Linear(32, 1))

    def energy_and_slope(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.detach().requires_grad_()
        energy = self.energy(x).sum() + 0.5 * (x * x).sum()
        slope = torch.autograd.grad([energy], [x])[0]
        assert slope is not None
        return energy.detach(), slope

    def forward(self, x: Tensor, steps: int, size: float, seed: int) -> tuple[Tensor, float]:
        torch.manual_seed(seed)
        energy, slope = self.energy_and_slope(x)
        accepted = 0
        for _ in range(steps):
            noise = torch.randn_like(x)
            trial = x - size * slope + math.sqrt(2 * size) * noise
            new_energy, new_slope = self.energy_and_slope(trial)
            back = (x - trial + size * new_slope).square().sum() / (4 * size)
            if torch.rand(1).log() < energy - new_energy + noise.square().sum() / 2 - back:
                x, energy, slope = trial, new_energy, new_slope
                accepted += 1
        return x, accepted / steps


class Ransac(nn.Module):
    """The plane through most of a point cloud. Better planes cut the number of trials."""

    def forward(self, points: Tensor, margin: float, seed: int) -> tuple[Tensor, int]:
        torch.manual_seed(seed)
        count, trials, needed, most = points.size(0), 0, 100, 0
        best: Tensor | None = None
        while trials < needed:
            trials += 1
            a, b, c = points[torch.randint(count, [3])].unbind(0)
            normal = torch.linalg.cross(b - a, c - a)
            if normal.norm() < 1e-4:
                continue
            is_inlier = ((points - a) @ (normal / normal.norm())).abs() < margin
            inliers = int(is_inlier.sum())
            if inliers > most:
                best, most = is_inlier, inliers
                miss = max(1 - (inliers / count) ** 3, 1e-9)
                needed = min(needed, math.ceil(math.log(0.001) / math.log(miss)))
        assert best is not None, "all samples were degenerate"
        chosen = points[best]
        design = torch.cat([chosen[:, :2], torch.ones(most, 1)], dim=1)
        return torch.linalg.solve(design.t() @ design, design.t() @ chosen[:, 2]), most


def _log_barrier(x: Tensor, target: Tensor) -> float:
    if bool((x <= 0).any()):
        raise ValueError("outside the feasible set")
    return float(((x - target) ** 2).sum() - 0.1 * x.log().sum())


def barrier_descent(target: Tensor, step: float) -> tuple[Tensor, int]:
    """Backtracks where a trial raises. TorchScript has no `try`, so this has no archive."""
    x, refused = torch.ones_like(target), 0
    value = _log_barrier(x, target)
    while step > 1e-3 and refused < 20:
        trial = x - step * (2 * (x - target) - 0.1 / x)
        try:
            gain = value - _log_barrier(trial, target)
        except ValueError:
            step, refused = step / 2, refused + 1
            continue
        if abs(gain) < 1e-4:
            break
        if gain > 0:
            x, value, step = trial, value - gain, step * 1.2
        else:
            step /= 2
    return x, refused
