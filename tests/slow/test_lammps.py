"""examples/lammps: the corpus's NequIP potential moves the atoms of a real LAMMPS."""

import itertools
import re
import shlex
import subprocess

import numpy as np
import pytest
import torch
from support.corpus import corpus_case, needs_corpus
from support.hosts import EXAMPLES, build, make_example_library, needs_linux, run

CUTOFF, SIDE, ATOMS = 4.0, 2 * 5.14, 64


def flags_of_lammps(folder):
    run("pkg-config", "--version", folder=folder)
    if subprocess.run(["pkg-config", "--exists", "liblammps"]).returncode:
        pytest.skip("needs liblammps-dev")
    return shlex.split(run("pkg-config", "--cflags", "--libs", "liblammps", folder=folder))


def graph_of(types, positions):
    """The edges come from all pairs of atoms and images, and owe nothing to LAMMPS's list."""
    shifts = np.array([*itertools.product((-1, 0, 1), repeat=3)])
    vectors = positions[None, :, None] + SIDE * shifts - positions[:, None, None]
    lengths = np.linalg.norm(vectors, axis=-1)
    first, second, shift = np.nonzero((lengths > 0) & (lengths < CUTOFF))
    return {
        "pos": torch.tensor(positions).float(),
        "edge_index": torch.tensor(np.array([first, second])),
        "atom_types": torch.tensor(types).long() - 1,
        "cell": SIDE * torch.eye(3),
        "edge_cell_shift": torch.tensor(shifts[shift]).float(),
    }


@needs_linux
@needs_corpus
@pytest.mark.filterwarnings("ignore::relight.errors.LibraryWarning")
def test_the_forces_are_pytorchs_while_the_neighbours_change(tmp_path):
    flags, (_, case) = flags_of_lammps(tmp_path), corpus_case("nequip-licl-potential")
    make_example_library("lammps", case.archive, folder=tmp_path)
    program = build(EXAMPLES / "lammps/nequip.cpp", *flags, folder=tmp_path)
    steps = re.findall(r"step \d+: (\d+) edges, (\S+) eV", run(program, folder=tmp_path))
    frames = re.findall(r"ITEM: ATOMS.*\n([^I]*)", (tmp_path / "frames.dump").read_text())
    assert len(frames) == 11 and len({edges for edges, _ in steps}) > 5

    potential = torch.jit.load(case.archive)
    for frame, (edges, energy) in zip(frames, steps, strict=True):
        table = np.array(frame.split(), float).reshape(ATOMS, 8)
        graph = graph_of(table[:, 1], table[:, 2:5])
        with torch.jit.optimized_execution(False):
            expected = potential(graph)
        forces = expected["forces"].detach().numpy()
        assert int(edges) == graph["edge_index"].shape[1]
        assert float(energy) == pytest.approx(expected["total_energy"].item(), rel=1e-5)
        assert case.difference(np.float32(table[:, 5:]), forces) is None
    assert np.abs(forces).max() > 0.1
