"""Compiles a deployed NequIP potential to libpotential.so, for any numbers of atoms and edges.

python make_library.py deployed.pth
"""

import sys

import numpy as np

import relight


def chain(atoms: int) -> dict[str, np.ndarray]:
    """Atoms in a row, each with an edge to and from the next."""
    edges = np.array([np.arange(atoms - 1), np.arange(1, atoms)])
    edges = np.hstack([edges, edges[::-1]])
    return {
        "pos": np.float32(np.outer(np.arange(atoms), [2.0, 0.5, 0.25])),
        "edge_index": edges,
        "atom_types": np.zeros(atoms, np.int64),
        "cell": 50 * np.eye(3, dtype=np.float32),
        "edge_cell_shift": np.zeros((edges.shape[1], 3), np.float32),
    }


if __name__ == "__main__":
    # A size that differs between the examples is free.
    examples = [("forward", (chain(atoms),)) for atoms in (5, 8)]
    print(relight.compile(relight.load(sys.argv[1]), "libpotential.so", examples, bindings=["cpp"]))
