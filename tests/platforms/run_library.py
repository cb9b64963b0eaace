"""`run_library.py FOLDER LIBRARY` makes the folder's calls on one thread, and then on three."""

import pickle
import sys
from functools import reduce
from pathlib import Path

sys.modules["llvmlite"] = None

import relight  # noqa: E402

folder, results = Path(sys.argv[1]), []
for threads in (1, 3):
    library = relight.load_library(folder / sys.argv[2])
    library.set_num_threads(threads)
    calls = pickle.loads((folder / "calls.pickle").read_bytes())
    results.append([reduce(getattr, name.split("."), library)(*args) for name, args in calls])
(folder / "results.pickle").write_bytes(pickle.dumps(results))
