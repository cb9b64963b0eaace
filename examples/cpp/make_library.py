"""Compiles a policy that has a memory to libpolicy.so, in the current folder. It needs torch."""

import torch

import relight


class Policy(torch.nn.Module):
    """Sees only a pendulum's angle, so it has to remember the past to tell speed and wind."""

    def __init__(self) -> None:
        super().__init__()
        self.gain, self.step, self.steps = 120.0, 0.005, 0
        self.last, self.integral = torch.zeros(1), torch.zeros(1)

    def forward(self, angle: torch.Tensor) -> torch.Tensor:
        speed = (angle - self.last) / self.step if self.steps else torch.zeros(1)
        self.last, self.steps = angle, self.steps + 1
        self.integral += angle * self.step
        return -(self.gain * angle + 18 * speed + 216 * self.integral).clamp(-40, 40)


if __name__ == "__main__":
    policy, examples = relight.script(Policy()), [("forward", (torch.zeros(1),))]
    print(relight.compile(policy, "libpolicy.so", examples, settable=["gain"], bindings=["cpp"]))
