"""Fuzzes a reader with atheris: python tools/fuzz.py {pickle,code,export,graph} [libFuzzer's flags]

The inputs that it keeps, and one for each distinct fault, go under .fuzz/.
"""

import functools
import hashlib
import io
import re
import sys
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

with atheris.instrument_imports(include=["relight"], exclude=["relight.native", "relight.tensor"]):
    import relight
    from relight.archive.needs import needs_of
    from relight.interpreter.engine import PythonEngine
    from relight.ir.parser import parse_graph
    from relight.ir.printer import print_graph
    from relight.values.objects import Object
    from relight.values.traversal import reachable

from support.archives.records import records_of, zipped  # noqa: E402
from support.archives.specimens import specimens  # noqa: E402
from support.capped_process import cap_process, outcome_of  # noqa: E402
from support.exported.specimens import specimens as exported_specimens  # noqa: E402

RECORDS = [records_of(archive) for archive in specimens()]


def is_code(name):
    return name.endswith(".py")


def places(is_wanted, archives=RECORDS):
    """Each input's first byte picks one of these records, and the rest takes its place."""
    return [(records, name) for records in archives for name in records if is_wanted(name)]


def replaced(choices, data):
    records, name = choices[data[0] % len(choices)]
    kept = {key: value for key, value in records.items() if not key.endswith("debug_pkl")}
    return io.BytesIO(zipped(kept | {name: data[1:]}))


def seeds_of(choices):
    return [bytes([index]) + records[name] for index, (records, name) in enumerate(choices)]


PICKLES, CODE = places(lambda name: name.endswith(".pkl")), places(is_code)


@functools.cache
def exported_records():
    """The JSON, without the notes that are most of its bytes."""
    archives = [records_of(file) for file in exported_specimens()]
    notes = rb', "(from_node|torch_fn|source_fn_stack)": "([^"\\]|\\.)*"'
    for records in archives:
        records["models/model.json"] = re.sub(notes, b"", records["models/model.json"])
    return places(lambda name: name.endswith(".json"), archives)


def functions_of(module):
    classes = {each.type for each in reachable(module._relight_object) if isinstance(each, Object)}
    return [method for class_ in sorted(classes, key=str) for method in class_.methods.values()]


def read_pickle(data):
    relight.load(replaced(PICKLES, data), engine="python").state_dict()


def read_code(data, choices=CODE):
    """Compiles every method, down to the Python engine's code, and calls none."""
    for function in functions_of(relight.load(replaced(choices, data), engine="python")):
        needs_of(function)
        print_graph(function.graph)
        PythonEngine().compiled(function)


def read_graph(data):
    print_graph(parse_graph(data.decode(errors="replace")), elide_tensors=False)


GRAPH = """graph(%x : Dict(str, Union(int, float?))[], %y : Future((int, Tensor(a!)))):
  %0 : int = a::b[c=ival({"k": (device("cpu"), complex(1, -inf), [None])}), d=fs[], e=[1.5, 2.0]]()
  = a::b[t=tensor("float32", [2, 1], [0.5, nan]), g=<graph(): return ()>, ty=[int, str]](%x, %y)
  return (%0)"""


def graph_seeds():
    modules = [relight.load(io.BytesIO(archive)) for archive in specimens()[:-1]]
    texts = [print_graph(each.graph, False) for module in modules for each in functions_of(module)]
    # Types of the archives' own would be unknown names.
    return [re.sub(r"__torch__[\w.]*", "Any", text).encode() for text in (GRAPH, *texts)]


TARGETS = {
    "pickle": (read_pickle, lambda: seeds_of(PICKLES)),
    "code": (read_code, lambda: seeds_of(CODE)),
    "export": (
        lambda data: read_code(data, exported_records()),
        lambda: seeds_of(exported_records()),
    ),
    "graph": (read_graph, graph_seeds),
}


def main():
    target, *flags = sys.argv[1:]
    read, make_seeds = TARGETS[target]
    corpus, findings = (ROOT / ".fuzz" / target / part for part in ("corpus", "findings"))
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    seeds = make_seeds()
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    words = sorted({word for seed in seeds for word in re.findall(rb"[\w.]{2,40}", seed)})
    dictionary = corpus.with_name("dictionary")
    dictionary.write_bytes(b"".join(b'"%s"\n' % word for word in words))
    seen = {"ok", "refused"}

    def run_one(data):
        if data and (outcome := outcome_of(read, data)) not in seen:
            seen.add(outcome)
            finding = findings / hashlib.sha1(data).hexdigest()
            finding.write_bytes(data)
            print(f"FAULT {outcome}: {finding}", file=sys.stderr)

    cap_process()
    options = [f"-dict={dictionary}", f"-artifact_prefix={findings}/", "-rss_limit_mb=0"]
    # A seed covers nothing new, since every input loads the other records whole.
    options += ["-keep_seed=1", "-len_control=0"]
    atheris.Setup([sys.argv[0], str(corpus), *options, "-print_final_stats=1", *flags], run_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
