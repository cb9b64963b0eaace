"""Checks a module against eager PyTorch's answers, and needs no torch to do so."""

import copy
import pickle
import sys
from pathlib import Path

import relight
from support.comparing import assert_same
from support.engines import ENGINES


def assert_answers(module, answers):
    for given, (result, after, state) in answers:
        args, keywords = copy.deepcopy(given)
        assert_same(module(*args, **keywords), result)
        assert_same((args, keywords), after)
        assert_same(dict(sorted(module.state_dict().items())), dict(sorted(state.items())))


def write_case(folder, name, file, answers):
    (folder / f"{name}.pt2").write_bytes(file)
    (folder / f"{name}.answers").write_bytes(pickle.dumps(answers))


def check_folder(folder):
    for path in sorted(folder.glob("*.pt2")):
        for engine in ENGINES:
            print(path.name, engine, flush=True)
            answers = pickle.loads(path.with_suffix(".answers").read_bytes())
            assert_answers(relight.load(path, engine=engine), answers)


if __name__ == "__main__":
    check_folder(Path(sys.argv[1]))
