"""What each figure should be, and whether it is."""

from __future__ import annotations

from typing import NamedTuple


class Verdict(NamedTuple):
    subject: str
    figure: str
    goal: str
    is_met: bool

    def __str__(self) -> str:
        return f"{self.figure}; the goal is {self.goal}: {'met' if self.is_met else 'NOT MET'}"


class Speedup(NamedTuple):
    """relight should be `ratio` times as fast as `rival`."""

    ratio: float
    rival: str

    def judge(self, subject: str, measured: float) -> Verdict:
        figure = f"{measured:.2f} x {self.rival}"
        return announce(subject, figure, f"{self.ratio} x", measured >= self.ratio)


def announce(subject: str, figure: str, goal: str, is_met: bool) -> Verdict:
    verdict = Verdict(subject, figure, goal, bool(is_met))
    print(f"  => {verdict}", flush=True)
    return verdict
