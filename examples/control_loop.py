"""Balances a pendulum upright in a wind, at 200 steps a second, with a policy that has a memory.

    python examples/control_loop.py [POLICY.pt]

The policy sees only the angle, so it has to remember the past to tell the speed and the wind. An
archive of your own needs a `forward` from the angle to the torque, both float32 tensors of one
element, and a `reset` method.
"""

import math
import statistics
import sys
import time

import numpy as np

import relight
from relight import Tensor

STEP, STEPS, GRAVITY, MOST_TORQUE = 0.005, 1000, 9.81, 40.0
# The starting angle in radians, and the wind's torque.
EPISODES = [(0.3, 0.0), (-0.2, 3.0), (0.1, -5.0)]


@relight.script
def pid(angle: Tensor, memory: Tensor) -> Tensor:
    last, integral, has_started = memory.split(1)
    speed = has_started * (angle - last) / STEP
    last.copy_(angle)
    integral += angle * STEP
    has_started.fill_(1)
    return -(120 * angle + 18 * speed + 216 * integral).clamp(-MOST_TORQUE, MOST_TORQUE)


class Balancer:
    """Has the methods of a loaded policy, which keeps its memory in its own attributes."""

    def __init__(self) -> None:
        self.memory = np.zeros(3, np.float32)

    def __call__(self, angle: np.ndarray) -> np.ndarray:
        return pid(angle, self.memory)

    def warmup(self, angle: np.ndarray) -> None:
        pid.warmup(angle, self.memory)

    def reset(self) -> None:
        self.memory.fill(0)


def main() -> None:
    policy = relight.load(sys.argv[1]).eval() if len(sys.argv) > 1 else Balancer()
    # Compiles now, so that no step has to. It leaves the memory as it was.
    policy.warmup(np.zeros(1, np.float32))
    latencies = []
    for start, wind in EPISODES:
        policy.reset()
        angle, speed, effort = start, 0.0, 0.0
        for _ in range(STEPS):
            observation, before = np.float32([angle]), time.perf_counter()
            torque = policy(observation).item()
            latencies.append(time.perf_counter() - before)
            speed += (GRAVITY * math.sin(angle) + torque + wind) * STEP
            angle += speed * STEP
            effort += abs(torque) * STEP
        print(
            f"from {start:+.1f} rad in a wind of {wind:+.1f}: "
            f"angle {angle:+z.4f}, torque {torque:+z.3f}, effort {effort:.3f}"
        )
    median, slowest = statistics.median(latencies), max(latencies)
    print(f"a step takes {median * 1e6:.1f} us, and the slowest took {slowest * 1e6:.0f} us")


if __name__ == "__main__":
    main()
