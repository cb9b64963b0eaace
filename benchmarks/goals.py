"""What each figure should be, and whether it is."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import binding

VNNI, BFLOAT16 = "int8 dot products (VNNI)", "bfloat16 instructions"
# LLVM's names for them, on x86 and on Arm. Any one will do.
_FEATURES = {
    VNNI: ("avx512vnni", "avxvnni", "dotprod"),
    BFLOAT16: ("avx512bf16", "amx-bf16", "bf16"),
}


def processor_has(instructions: str) -> bool:
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system.
        return False
    return any(features.get(name) for name in _FEATURES[instructions])


class Verdict(NamedTuple):
    subject: str
    figure: str
    goal: str
    is_met: bool
    # What this machine would need for the goal to be measured.
    lacking: str | None = None

    def __str__(self) -> str:
        outcome = "met" if self.is_met else "NOT MET"
        if self.lacking:
            outcome = f"not measurable without {self.lacking}"
        return f"{self.figure}; the goal is {self.goal}: {outcome}"


class Speedup(NamedTuple):
    """relight should be `ratio` times as fast as `rival`, on a processor with `instructions`."""

    ratio: float
    rival: str
    instructions: str | None = None

    def judge(self, subject: str, measured: float) -> Verdict:
        figure = f"{measured:.2f} x {self.rival}"
        lacking = (
            None if not self.instructions or processor_has(self.instructions) else self.instructions
        )
        return announce(subject, figure, f"{self.ratio} x", measured >= self.ratio, lacking)


def announce(
    subject: str, figure: str, goal: str, is_met: bool, lacking: str | None = None
) -> Verdict:
    verdict = Verdict(subject, figure, goal, bool(is_met) and not lacking, lacking)
    print(f"  => {verdict}", flush=True)
    return verdict
