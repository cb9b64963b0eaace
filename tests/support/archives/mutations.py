"""Damages archives by seed, then loads and calls them in a capped process of their own."""

import collections
import contextlib
import io
import json
import pickletools
import random
import re
import struct
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np

import relight
from support.archives.records import integer, records_of, zipped
from support.capped_process import cap_process, outcome_of

TESTS = Path(__file__).parents[2]
# A damaged loop may be endless, and is then the caller's to stop.
LIMITS = relight.Limits(seconds=2, memory=1 << 28)
NUMBERS = (0, 1, 2, 3, 4, 5, 7, 64, 255, -1, -2, -5, 1 << 16, (1 << 31) - 1, 1 << 32, 1 << 55)
NUMBERS += (1 << 62, (1 << 63) - 1, -(1 << 63))
TOKEN = re.compile(rb'"[^"\n]*"|\w+|\s+|.')
WORDS = b"None True [] () {} 0.5 1e308 nan x self Any int str Tensor List[int] uninitialized(int)"
SOURCE = b"""
import enum
from dataclasses import dataclass

SCALES = {"a": 2, "b": 0.5}

class Mode(enum.Enum):
    ADD = 1
    SCALE = 2

class Step(NamedTuple):
    mode: Mode
    by: float = 1.5

@dataclass
class Meter:
    total: float = 0.0

    def note(self, step: Step) -> None:
        self.total = self.total + step.by if step.mode is Mode.ADD else self.total * step.by

def f(n: int):
    meter, steps = Meter(), [Step(mode) for mode in Mode]
    for index, step in enumerate(steps):
        try:
            meter.note(step._replace(by=SCALES["a"] / index))
        except ZeroDivisionError:
            continue
    return f"{meter.total:.2f}", torch.ones(n, 2)[1:, 0].sum(), sorted(SCALES, key=lambda k: k[0])
"""


def damaged_bytes(data, rng):
    start = rng.randrange(len(data))
    end = start + rng.choice([1, 1, 1, 2, 4, 8, 64])
    other = rng.randrange(len(data))
    patches = [
        bytes([data[start] ^ 1 << rng.randrange(8)]) + data[start + 1 : end],
        rng.randbytes(end - start),
        struct.pack("<q", rng.choice(NUMBERS))[: end - start],
        data[other : other + end - start],
        rng.choice([b"", data[start:end] * 2]),
    ]
    return data[:start] + rng.choice(patches) + data[end:]


def damaged_zip(data, rng):
    """Most of the time in a header, where no checksum notices."""
    if rng.random() < 0.3:
        return rng.choice([damaged_bytes(data, rng), data[: rng.randrange(len(data))]])
    start = rng.choice([found.start() for found in re.finditer(rb"PK[\x01-\x07]", data)])
    return data[:start] + damaged_bytes(data[start : start + 48], rng) + data[start + 48 :]


def shuffled(parts, rng):
    """With one of the parts dropped, repeated, or replaced by another."""
    index = rng.randrange(len(parts))
    parts[index] = rng.choice([b"", parts[index] * 2, rng.choice(parts), rng.choice(parts)])
    return b"".join(parts)


def damaged_pickle(data, rng):
    starts = [position for _, _, position in pickletools.genops(data)]
    steps = [data[start:end] for start, end in zip(starts, [*starts[1:], None])]
    numbers = [index for index, step in enumerate(steps) if step[:1] in b"KMJ"]
    if not numbers or rng.random() < 0.4:
        return shuffled(steps, rng)
    steps[rng.choice(numbers)] = integer(rng.choice(NUMBERS))
    return b"".join(steps)


def damaged_code(data, rng):
    tokens, kind = TOKEN.findall(data), rng.random()
    numbers = [index for index, token in enumerate(tokens) if token.isdigit()]
    words = [index for index, token in enumerate(tokens) if re.match(rb'[\w"]', token)]
    if kind < 0.2:
        return shuffled(data.splitlines(keepends=True), rng)
    if kind < 0.5 and numbers:
        tokens[rng.choice(numbers)] = b"%d" % rng.choice(NUMBERS)
    else:
        word = rng.choice([tokens[rng.choice(words)], rng.choice(WORDS.split())])
        index = rng.choice(words)
        # A lie about a type, which the frontend has to believe.
        lie = b"unchecked_cast(%s, %s)" % (rng.choice(WORDS.split()[-6:-1]), tokens[index])
        tokens[index] = lie if kind > 0.9 else word
    return b"".join(tokens)


def damaged_tensor(data, rng):
    start = rng.randrange(0, len(data), 8)
    values = [struct.pack("<q", rng.choice(NUMBERS)), struct.pack("<2f", np.nan, -np.inf)]
    return data[:start] + rng.choice(values)[: len(data) - start] + data[start + 8 :]


def damaged_json(data, rng):
    """One value changes, and most of the time to one that stands under the same key elsewhere."""
    document, places = json.loads(data), []
    pending = [document]
    for holder in pending:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            # Most of a file is such notes, which little depends on.
            if key not in ("metadata", "tensor_values") or rng.random() < 0.1:
                places.append((holder, key))
                pending += [holder[key]] if isinstance(holder[key], (dict, list)) else []
    holder, key = rng.choice(places)
    old, kind = holder[key], rng.random()
    if isinstance(old, str) and re.search(r"\w", old, re.ASCII) and kind < 0.4:
        damage = damaged_json if key in ("in_spec", "out_spec") else damaged_code
        holder[key] = damage(old.encode(), rng).decode(errors="replace")
    elif kind < 0.75:
        alike = [other[each] for other, each in places if each == key and holder is not other]
        holder[key] = json.loads(json.dumps(rng.choice(alike or [old])))
    elif kind < 0.85:
        del holder[key]
    else:
        holder[key] = rng.choice(
            NUMBERS if isinstance(old, int) else [None, True, 1.5, "", [], {}, 2]
        )
    return json.dumps(document).encode()


def damaged_checkpoint(data, rng):
    return mutated([data], rng.random())


TARGETS = {r".*\.py": damaged_code, r"\w+\.pkl": damaged_pickle, r"\w+/\d+": damaged_tensor}
TARGETS |= {r".*debug_pkl": damaged_pickle, r".*": damaged_bytes}
EXPORTED_TARGETS = {r"models/.*": damaged_json, r".*config\.json": damaged_json}
EXPORTED_TARGETS |= {r"data/[wc]\w+/\w+\.pt": damaged_checkpoint, r"data/.*_\d+": damaged_tensor}
EXPORTED_TARGETS |= {r".*": damaged_bytes}


def mutated(archives, seed):
    """A record is zipped again once it is damaged, which repairs its checksum."""
    rng = random.Random(seed)
    archive = rng.choice(archives)
    records = records_of(archive)
    targets, weights = TARGETS, [15, 40, 25, 10, 3, 7]
    if "archive_format" in records:
        targets, weights = EXPORTED_TARGETS, [3, 75, 8, 8, 2, 4]
    (pattern,) = rng.choices([None, *targets], weights)
    names = [name for name in records if pattern and re.fullmatch(pattern, name) and records[name]]
    if not names:
        return damaged_zip(rng.choice([archive, zipped(records, zipfile.ZIP_DEFLATED)]), rng)
    (name,) = rng.choices(names, [len(records[name]) for name in names])
    damage = targets[pattern] if rng.random() < 0.85 else damaged_bytes
    return zipped(records | {name: damage(records[name], rng)})


def load_and_call(archive, engine):
    module = relight.load(io.BytesIO(archive), engine=engine, limits=LIMITS)
    module.state_dict()
    # The second call replays the first one's plan.
    for scale in (1, 2):
        module(np.linspace(-scale, scale, 8, dtype=np.float32).reshape(2, 4))


def mutated_source(seed):
    rng = random.Random(seed)
    return rng.choice([damaged_code, damaged_code, damaged_bytes])(SOURCE, rng)


def compile_and_call(source, engine):
    relight.CompilationUnit(source.decode(errors="surrogateescape"), engine=engine).f(3)


def outcomes(archives, seeds, folder):
    """The seeds that had each outcome. With no archives, it is source text that is damaged.

    A process that dies is replaced.
    """
    for index, archive in enumerate(archives):
        (folder / f"{index}.pt").write_bytes(archive)
    found, start = collections.defaultdict(list), seeds.start
    while start < seeds.stop:
        command = [sys.executable, "-m", __name__, str(folder), str(start), str(seeds.stop)]
        worker = subprocess.run(command, cwd=TESTS, stdout=subprocess.PIPE, text=True, timeout=1800)
        lines = worker.stdout.splitlines()
        assert lines[:1] == ["ready"]
        deaths = [f"the process died with {worker.returncode}"] * bool(worker.returncode)
        for outcome in lines[1:] + deaths:
            found[outcome].append(start)
            start += 1
    return found


def check_outcomes(archives, seeds, folder):
    found = outcomes(archives, seeds, folder)
    # Were nearly all refused at once, or harmless, they would show little.
    assert min(len(found.pop(each, ())) for each in ("ok", "refused")) > len(seeds) / 20
    assert not found, dict(found)


def work(folder, start, stop):
    archives = [path.read_bytes() for path in sorted(Path(folder).glob("*.pt"))]
    warnings.simplefilter("ignore")
    for archive in archives:
        load_and_call(archive, "native")
    compile_and_call(SOURCE, "python")
    cap_process()
    print("ready", flush=True)
    for seed in range(int(start), int(stop)):
        with contextlib.redirect_stdout(io.StringIO()):
            engine = ("python", "native")[seed % 2]
            if archives:
                outcome = outcome_of(load_and_call, mutated(archives, seed), engine)
            else:
                outcome = outcome_of(compile_and_call, mutated_source(seed), "python")
        print(outcome, flush=True)


if __name__ == "__main__":
    work(*sys.argv[1:])
