"""Times the reduced models. Answers are judged by their distance from those in float32."""

from __future__ import annotations

import functools
import statistics
import timeit
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import answers, steady, worker, workloads
from benchmarks.goals import BFLOAT16, VNNI, Speedup, Verdict
from benchmarks.worker import (
    ONNX_RUNTIME,
    OPENVINO,
    REFERENCE,
    RELIGHT,
    TORCH_VARIANTS,
    TORCHSCRIPT,
    Call,
    Task,
)

_IN_FLOAT32 = "relight in float32"
_VARIETY = 2

# How many times PyTorch's own error another runtime's may be. Two that round as finely
# have errors of one size, though after a few layers not the same errors.
_MOST_ERROR_RATIO = 1.5
# Likewise, over the error of rounding only the weights to bfloat16. A runtime also rounds
# what goes into each product, and may round what comes out of each operator.
_MOST_ERROR_RATIO_TO_WEIGHTS = 4
# Whatever those allow, since beyond this the answer to another input might pass.
_MOST_ERROR = 0.15

_NO_SLOWER = Speedup(0.9, _IN_FLOAT32)
_INT8_GOALS = _NO_SLOWER, Speedup(2, _IN_FLOAT32, VNNI)


class _Reduced(NamedTuple):
    title: str
    # As `networks.write` takes them.
    network: str
    form: str
    shape: tuple[int, ...]
    goals: tuple[Speedup, ...]
    is_bound_by_memory: bool = False

    @property
    def has_onnx(self) -> bool:
        return any(goal.rival == ONNX_RUNTIME for goal in self.goals)


_IMAGE, _SENTENCE = (1, 3, 224, 224), (1, 64, 384)
_REDUCED = {
    "int8-convolutions": _Reduced(
        "Static int8: four 3 x 3 convolutions of 128 channels, 28 x 28",
        "convolutions",
        "static",
        (1, 128, 28, 28),
        (Speedup(1.2, TORCHSCRIPT), *_INT8_GOALS),
    ),
    "int8-linear": _Reduced(
        "Dynamic int8: eight linear layers of 512 x 2048, 64 rows",
        "linear_layers",
        "dynamic",
        (64, 512),
        (Speedup(1.2, TORCHSCRIPT), *_INT8_GOALS),
    ),
    "int8-resnet18": _Reduced(
        "Static int8: ResNet-18, batch 1",
        "resnet18",
        "static",
        _IMAGE,
        (Speedup(1, ONNX_RUNTIME), *_INT8_GOALS),
    ),
    "int8-mobilenet": _Reduced(
        "Static int8: MobileNetV2, batch 1", "mobilenet", "static", _IMAGE, _INT8_GOALS
    ),
    "bfloat16-transformer": _Reduced(
        "bfloat16: four transformer layers of width 384, 64 tokens",
        "transformer",
        "bfloat16",
        _SENTENCE,
        # Without the instructions PyTorch has only a slow fallback, which is no rival.
        (Speedup(1.2, TORCHSCRIPT, BFLOAT16), _NO_SLOWER),
    ),
    "float16-transformer": _Reduced(
        "float16: four transformer layers of width 384, 64 tokens",
        "transformer",
        "float16",
        _SENTENCE,
        (_NO_SLOWER,),
    ),
    "bfloat16-decoding": _Reduced(
        "bfloat16: one token through two decoder layers of width 2048",
        "decoder",
        "bfloat16",
        (1, 1, 2048),
        (_NO_SLOWER,),
        is_bound_by_memory=True,
    ),
}
# Float32 workloads that are loaded with `precision="bfloat16"`.
_MIXED = {f"{name}-bfloat16": name for name in ("minilm", "resnet", "mobilenet")}
ROWS = (*_REDUCED, *_MIXED)


def _write(row: _Reduced, archive: Path, onnx: Path) -> None:
    from benchmarks.precision import networks

    networks.write(row.network, row.form, row.shape, archive, onnx if row.has_onnx else None)


def _prepare(folder: Path, name: str) -> tuple[Path, Path]:
    """The row's archive, and that of the same network in float32."""
    row = _REDUCED[name]
    twin = row._replace(form="float32", goals=())
    return (
        workloads.prepare(folder, name, functools.partial(_write, row)),
        workloads.prepare(
            folder, f"float32-{name.partition('-')[2]}", functools.partial(_write, twin)
        ),
    )


def _reduced_task(archive: Path, shape: tuple[int, ...]) -> Task:
    rng = np.random.default_rng(0)
    calls = [Call((workloads.signal(rng, *shape, deviation=1),)) for _ in range(_VARIETY)]
    return Task(archive, calls, onnx_step=workloads.stateless_onnx)


def _mixed_task(folder: Path, name: str) -> Task:
    return workloads.task(folder, name)._replace(allows_bfloat16=True)


def _reference_answers(make_task: Callable[[], Task]) -> list[Any]:
    return [step(*args) for step, args in worker.load(REFERENCE, make_task(), threads=1)]


def _answers_with_bfloat16_weights(make_task: Callable[[], Task]) -> list[Any]:
    from benchmarks.precision import networks

    task = make_task()
    return networks.answers_with_bfloat16_weights(task.archive, [call.args for call in task.calls])


def _check(results: dict[str, Any], exact: Any, reference: Any, ratio: float) -> dict[str, float]:
    """Each runtime's error, which may be `ratio` times that of `reference`."""
    allowed = min(ratio * answers.relative_error(reference, exact), _MOST_ERROR)
    return {
        runtime: answers.require_as_accurate(runtime, result, exact, allowed)
        for runtime, result in results.items()
    }


def _show(subject: str, times: steady.Times, errors: dict[str, float]) -> None:
    print(f"\n{subject}; answers agree; {len(times[RELIGHT])} rounds")
    steady.show(times)
    distinct = {name: error for name, error in errors.items() if name not in TORCH_VARIANTS[1:]}
    print("  error against float32:", ", ".join(f"{k} {v:.2%}" for k, v in distinct.items()))


def _show_bandwidth(times: steady.Times, archive: Path, twin: Path) -> None:
    """An archive of this size is all weights, and a step reads each of them once."""
    size = archive.stat().st_size
    sizes = {RELIGHT: size, _IN_FLOAT32: twin.stat().st_size, steady.best_of_torch(times): size}
    rates = {name: each / statistics.median(times[name]) for name, each in sizes.items()}
    block = np.ones(size // 4, np.int32)
    rates["NumPy's max on one thread"] = size / statistics.median(
        timeit.repeat(block.max, number=1)
    )
    listed = ", ".join(f"{name} {rate / 1e9:.1f}" for name, rate in rates.items())
    print(f"  GB/s, over {size / 1e6:.0f} MB of weights: {listed}")


def _report_reduced(
    workers: Mapping[str, Executor], name: str, folder: Path, rounds: int, threads: int
) -> list[Verdict]:
    row, (archive, twin) = _REDUCED[name], _prepare(folder, name)
    reduced, full = (functools.partial(_reduced_task, each, row.shape) for each in (archive, twin))
    exact = workers[REFERENCE].submit(_reference_answers, full)
    in_float32 = workers[_IN_FLOAT32].submit(worker.begin, RELIGHT, full, threads)
    # `optimize_for_inference` can make a one-token step ten times slower, which drags out the run.
    variants = TORCH_VARIANTS[:2] if row.is_bound_by_memory else TORCH_VARIANTS
    runtimes = [RELIGHT, *worker.installed([ONNX_RUNTIME] * row.has_onnx), *variants]
    begun = {each: workers[each].submit(worker.begin, each, reduced, threads) for each in runtimes}
    results = {runtime: future.result() for runtime, future in begun.items()}
    answers.require_same(_IN_FLOAT32, in_float32.result(), exact.result())
    errors = _check(results, exact.result(), results[REFERENCE], _MOST_ERROR_RATIO)
    timed = {each: workers[each] for each in (RELIGHT, _IN_FLOAT32, *runtimes[1:])}
    times = steady.take_turns(timed, rounds, steady.SECONDS_PER_TURN, threads)
    subject = f"{row.title}; {threads} thread(s)"
    _show(subject, times, errors)
    distance = answers.relative_error(results[RELIGHT], results[REFERENCE])
    print(f"  relight is {distance:.2%} from {REFERENCE}")
    if row.is_bound_by_memory:
        _show_bandwidth(times, archive, twin)
    return [steady.judge(goal, subject, times) for goal in row.goals] if threads == 1 else []


def _report_mixed(
    workers: Mapping[str, Executor], name: str, folder: Path, rounds: int, threads: int
) -> list[Verdict]:
    workloads.prepare(folder, _MIXED[name])
    task = functools.partial(_mixed_task, folder, _MIXED[name])
    exact = workers[REFERENCE].submit(_reference_answers, task)
    rounded = workers[REFERENCE].submit(_answers_with_bfloat16_weights, task)
    timed = {each: workers[each] for each in worker.installed([RELIGHT, OPENVINO])}
    begun = {each: timed[each].submit(worker.begin, each, task, threads) for each in timed}
    results = {runtime: future.result() for runtime, future in begun.items()}
    errors = _check(results, exact.result(), rounded.result(), _MOST_ERROR_RATIO_TO_WEIGHTS)
    errors["rounding the weights alone"] = answers.relative_error(rounded.result(), exact.result())
    times = steady.take_turns(timed, rounds, steady.SECONDS_PER_TURN, threads)
    title = workloads.WORKLOADS[_MIXED[name]].title
    subject = f'precision="bfloat16": {title}; {threads} thread(s)'
    _show(subject, times, errors)
    return [steady.judge(Speedup(1, OPENVINO, BFLOAT16), subject, times)] if threads == 1 else []


def report(names: Sequence[str], folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    verdicts = []
    # The rows share their processes, which saves importing torch for each. None starts until used.
    with steady.processes(
        [RELIGHT, _IN_FLOAT32, ONNX_RUNTIME, OPENVINO, *TORCH_VARIANTS]
    ) as workers:
        for name in names:
            report_row = _report_reduced if name in _REDUCED else _report_mixed
            verdicts += report_row(workers, name, folder, rounds, threads or 1)
    return verdicts
