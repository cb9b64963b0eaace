"""Checks a module against eager PyTorch's answers."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import relight
from support.comparing import assert_same


def assert_answers(module, answers):
    for given, (result, after, state) in answers:
        args, keywords = copy.deepcopy(given)
        assert_same(module(*args, **keywords), result)
        assert_same((args, keywords), after)
        assert_same(dict(sorted(module.state_dict().items())), dict(sorted(state.items())))


def assert_answers_in_torch(module, case):
    """For a module that takes PyTorch's tensors."""
    from support.exported import models

    for call, (_, (result, after, _)) in zip(copy.deepcopy(case.calls), models.eager_answers(case)):
        args, keywords = models.split(call)
        assert_same(models.plain(module(*args, **keywords)), result)
        assert_same(models.plain((args, keywords)), after)


def check_without_torch(folder, cases, *engines):
    """Each case is a file and its answers, for a process in which importing torch fails."""
    for name, (file, answers) in cases.items():
        (folder / f"{name}.pt2").write_bytes(file)
        (folder / f"{name}.answers").write_bytes(pickle.dumps(answers))
    start = (
        f"import sys; sys.modules['torch'] = None; import {__name__} as m; m.check(*sys.argv[1:])"
    )
    command = [sys.executable, "-c", start, folder, *engines]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-100:] + done.stderr
    assert len(done.stdout.splitlines()) == len(cases) * len(engines)


def check(folder, *engines):
    for path in sorted(Path(folder).glob("*.pt2")):
        for engine in engines:
            print(path.name, engine, flush=True)
            answers = pickle.loads(path.with_suffix(".answers").read_bytes())
            assert_answers(relight.load(path, engine=engine), answers)
