"""Where LLVM cannot be loaded, or its code cannot run, the Python engine goes on answering."""

import subprocess
import sys

import pytest

BREAKAGES = {
    "missing": ("sys.modules['llvmlite'] = None", "llvmlite"),
    "damaged": (
        "import llvmlite.utils; llvmlite.utils.get_library_name = lambda: 'absent.so'",
        "absent.so",
    ),
    # PR_SET_MDWE, which is what systemd's MemoryDenyWriteExecute sets.
    "no executable memory": (
        "if sys.platform != 'linux' or ctypes.CDLL(None).prctl(65, 1, 0, 0, 0): sys.exit(77)",
        "make memory executable",
    ),
}
PROGRAM = """
import io, threading, numpy as np, pytest, relight

SOURCE = '''
def tensors(x):
    return (x * 2).sort()[0]
def numbers(n: int):
    total = 0
    for i in range(n):
        total += i
    return total
def greedy(n: int):
    return torch.ones(n).sum()
'''
x, limits = np.array([3.0, 1.0]), relight.Limits(memory=1 << 20, seconds=600)
scripts = relight.CompilationUnit(SOURCE)
archives = {name: getattr(scripts, name).save_to_buffer() for name in ("tensors", "numbers", "greedy")}

def load(name, **options):
    return relight.load(io.BytesIO(archives[name]), **options)

def answer(**options):
    for name, argument, expected in (("tensors", x, [2, 6]), ("numbers", 5, 10)):
        model = load(name, **options)
        assert all(np.array_equal(model(argument), expected) for _ in range(120))
        model.warmup(argument)
        assert np.array_equal(model(argument), expected)
        (reason,) = model.explain(argument).fallbacks
        assert sys.argv[1] in reason or options["engine"] == "python", reason
    assert model.profile(argument).lines

answer(engine="auto")
assert relight.CompilationUnit(SOURCE, engine="native").numbers(100_000) == 4_999_950_000
relight.set_num_threads(2)
for engine in ("auto", "python", "native"):
    greedy = load("greedy", engine=engine, limits=limits)
    with pytest.raises(relight.LimitError, match="memory"):
        greedy(1 << 40)
    assert greedy(7) == 7

# From here on, nothing tries LLVM again.
threading.Thread.start = lambda thread: sys.exit("it tried again")
answer(engine="native")
answer(engine="auto", limits=limits)
"""


@pytest.mark.parametrize("name", BREAKAGES)
def test_calls_go_on_in_silence(name):
    breakage, cause = BREAKAGES[name]
    command = [sys.executable, "-c", f"import ctypes, sys\n{breakage}\n{PROGRAM}", cause]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("this system cannot forbid executable memory")
    assert (done.returncode, done.stderr) == (0, "")
