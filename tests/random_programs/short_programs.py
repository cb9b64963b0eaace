"""Writes random runs of a few tensor operators, and arguments in many dtypes and layouts."""

import random

import numpy as np

from relight.tensor import interop

# `A` and `B` are earlier tensors, `I` is an index, `M` a mask, `D` a dimension and `N` a number.
STEPS = """
A + B; A - B; A * B; A / B; A * N; N - A; A // N; A % N; A < N; A == B; A & B; -A; A ** 2
torch.add(A, B, alpha=2); torch.max(A, B); A.clamp(min=N); A.clamp(N, N); A.relu(); A.sigmoid()
torch.where(M, A, B); A.masked_fill(M, 2); aten.gelu(A); A.softmax(D); A.to(6); A.to(4)
A.type_as(B); A.clone(); A.sum(); A.sum(D); A.prod(D, True); A.any(); A.max(); A.amin(D); A > 0
A.argmax(); A.argmin(D, True); A.select(D, n); A[n]; A[n:]; A[:n]; A[:, n:2]; A[1:]; A[:, 0]
A.unsqueeze(D); A.squeeze(D); A.squeeze(); A.view(-1); A.reshape(n, -1); A.t(); A[::2]
A[I]; A[:, I]; A[I, I]; A[I, :, I]; A[M]; A[:, M]; A[A > 0]; A.index_select(D, I); A[I]; A[M]
A.masked_select(M); A.nonzero(); torch.where(M)[0]; torch.cat([A, B], D); torch.cat([A, A], D)
B + int(A); B * float(A); B - A.item(); B + A.numel(); B * (A.size(D) - n); torch.tensor(n) + A
torch.tensor(r, dtype=A.dtype); A.add_(B); A.mul_(N); A.relu_(); A.copy_(B); A.fill_(3)
A.zero_(); A.masked_fill_(M, 1); A.index_put_([I], B); A.index_put_([M], B); A.sub_(A[0])
A.index_put_([I], A[I] * 2); A.index_put_([M], A[M] + 1); A.index_put_([I, I], B); A[n].copy_(B)
""".replace("\n", ";")
DTYPES = [np.float32] * 5 + [np.int64, np.float64, np.int8, np.uint8, np.bool_, np.float16]


def random_source(rng):
    names, lines = ["a", "b"], ["def f(a, b, i, m, n: int, r: float):"]
    steps = [step.strip() for step in STEPS.split(";") if step.strip()]
    for step in rng.choices(steps, k=rng.randint(1, 3)):
        numbers, dims = ["n", "r", "2", "0", "0.5", "300"], ["0", "0", "1", "-1"]
        choices = {"A": names[-1:] * 2 + names, "B": names, "N": numbers, "D": dims}
        choices |= {"I": ["i"], "M": ["m"]}
        text = "".join(rng.choice(choices[c]) if c in choices else c for c in step)
        names.append(f"t{len(names)}")
        lines.append(f"  {names[-1]} = {text}")
    return "\n".join([*lines, f"  return [{names[-1]}, {rng.choice(names)}]"])


def random_arguments(kinds, seed):
    """Their dtypes and ranks go by `kinds`, and the rest by `seed`."""
    kinds, rng, values = random.Random(kinds), random.Random(seed), np.random.default_rng(seed)
    usual = rng.choice([3, 3, 3, 2, 1, 0])

    def array(dtype, ranks, low=-3):
        sizes = [
            usual if rng.random() < 0.85 else rng.randrange(4) for _ in range(kinds.choice(ranks))
        ]
        wide = values.uniform(low, 3, [2 * size for size in sizes]).astype(np.float32)
        wide = np.asarray(wide > 0 if dtype is np.bool_ else wide).astype(dtype)
        part = wide[(*(slice(size) for size in sizes), ...)]
        expanded = np.broadcast_to(part[..., :1], sizes) if sizes else part
        return rng.choice([part.copy()] * 5 + [part, part.copy("F"), expanded])

    dtype = kinds.choice(DTYPES)
    a = array(dtype, [0, 1, 1, 2, 2, 3])
    b = array(kinds.choice([dtype, dtype, kinds.choice(DTYPES)]), [0, 1, 1, 2])
    index = array(np.int64, [0, 1, 1, 1, 2], rng.choice([0, -5]))
    arrays = [a, a if rng.random() < 0.1 else b, index, array(np.bool_, [1, 1, 2])]
    return [*map(interop.share, arrays), rng.choice([0, 1, 1, 2, -1, -2, 7]), rng.random()]
