"""`relight inspect`, `code` and `graph`, which look at an archive without running it."""

import enum
import io
import json
import re
import shutil
import zipfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
import torch
from support.archives.mutations import mutated
from support.archives.old_formats import assembled
from support.archives.records import rewritten
from support.archives.specimens import specimens
from support.corpus import CORPUS, needs_corpus
from support.engines import saved
from torch import Tensor, nn

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Action(NamedTuple):
    torques: Tensor
    step: int


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU())
        self.head = nn.Linear(4, 2, bias=False).double()
        self.twin = self.head
        self.register_buffer("memory", torch.zeros(2))
        self.register_buffer("scale", torch.ones(2))
        self.steps = 0
        self.title = "walk"

    def forward(self, x, gain: float = 2.0):
        self.steps += 1
        self.memory.add_(self.head(self.body(x).double()).sum(0) * (3 + 4))
        return Action(self.memory * self.scale * gain, self.steps)

    @torch.jit.export
    def pick(self, batch: dict[str, Tensor], mode: Mode):
        batch["made"] = batch["given"] + 1
        return batch["made"] if mode == Mode.FAST else batch["other"]


@pytest.fixture(scope="module")
def policy():
    return torch.jit.script(Policy()).save_to_buffer({"config.json": '{"rate": 50}', "blob": b"\0"})


@pytest.fixture(autouse=True)
def files(cli, policy):
    Path("policy.pt").write_bytes(policy)


def write(archive):
    Path("m.pt").write_bytes(archive)
    return "m.pt"


def test_the_report(cli):
    text = cli.out("inspect", "policy.pt")
    for line in [
        "Policy, saved in training mode, with 24 float32 + 8 float64 parameters",
        "relight has all that it needs.",
        "  forward(x: Tensor, gain: float = 2.0) -> Action",
        "  pick(batch: Dict[str, Tensor], mode: Mode) -> Tensor",
        "      may look up in batch: 'given', 'other'",
        "  Action(torques: Tensor, step: int)",
        "  Mode: one of FAST, EXACT",
        "  title = 'walk'",
    ]:
        assert line in text.splitlines()
    assert re.search(r"^      0: Linear +16 float32  weight \[4, 3\], bias \[4\]$", text, re.M)
    assert re.search(r"""^  config.json +12 bytes  '{"rate": 50}'$""", text, re.M)


def test_the_facts(cli):
    facts = cli.json("inspect", "policy.pt")
    with zipfile.ZipFile("policy.pt") as archive:
        (record,) = (name for name in archive.namelist() if name.endswith("/version"))
        assert facts["format_version"] == int(archive.read(record))
    theirs = torch.jit.load("policy.pt")
    paths = [path for path, _ in theirs.named_modules(remove_duplicate=False)]
    assert [each["path"] for each in facts["modules"]] == paths
    # In eval mode, batch normalisation changes nothing.
    assert [each["name"] for each in facts["state"]] == ["memory", "steps"]
    assert facts["extra_files"] == [
        {"name": "blob", "bytes": 1, "text": None},
        {"name": "config.json", "bytes": 12, "text": '{"rate": 50}'},
    ]
    operators = {each["name"] for each in facts["operators"]}
    assert {"aten::linear", "aten::batch_norm", "aten::add_"} <= operators


@torch.jit.script
class Tally:
    def __init__(self):
        self.count = 0


@torch.jit.script
class Ledger:
    def __init__(self):
        self.tally = Tally()


class Keeper(nn.Module):
    def __init__(self):
        super().__init__()
        self.near, self.far, self.idle = Tally(), Ledger(), Tally()

    def forward(self, x):
        self.near.count += 1
        self.far.tally.count += 1
        return x + self.idle.count


def test_state_inside_objects_and_constants(cli):
    def state(module):
        return [each["name"] for each in cli.json("inspect", write(saved(module)))["state"]]

    assert state(Keeper()) == ["near", "far"]
    total, gain = torch.zeros(2), torch.ones(2)
    traced = torch.jit.trace(lambda x: total.add_(x * gain) + 0, torch.ones(2), check_trace=False)
    assert state(traced) == [
        "CONSTANTS.c1" if "add_(CONSTANTS.c1" in traced.code else "CONSTANTS.c0"
    ]


def doubled(module, inputs: tuple[Tensor], result: Tensor) -> Tensor:
    return result * 2


def test_hooks_are_named(cli):
    module = nn.Tanh()
    module.register_forward_hook(doubled)
    assert "      with the hooks doubled\n" in cli.out("inspect", write(saved(module)))
    assert "torch.mul(result, 2)" in cli.out("code", "m.pt", "--method", "doubled")


def test_a_traced_model_says_what_it_was_traced_on(cli):
    traced = torch.jit.trace(nn.Embedding(9, 2), torch.zeros(5, 7, dtype=torch.int64))
    assert "traced on input: int64[5, 7]\n" in cli.out("inspect", write(saved(traced)))


def test_all_leaves_nothing_out(cli):
    write(saved(nn.Sequential(*[nn.Sequential(nn.Tanh()) for _ in range(30)])))
    assert "30 more modules, with --all" in cli.out("inspect", "m.pt")
    assert cli.out("inspect", "m.pt", "--all").count("Tanh") == 30


def test_what_is_missing_is_marked(cli):
    write(assembled("y = ops.vendor.warp(x)\nreturn torch.relu(torch.no_such_thing(y))"))
    text, facts = cli.out("inspect", "m.pt"), cli.json("inspect", "m.pt")
    assert "  vendor::warp (missing)\n" in text and "(needs something missing)" in text
    assert not facts["is_supported"]
    assert {each["name"]: each["is_missing"] for each in facts["operators"]} == {
        "aten::no_such_thing": True,
        "aten::relu": False,
        "vendor::warp": True,
    }


class Restored(nn.Module):
    def __init__(self):
        super().__init__()
        self.n = 1

    def forward(self, x):
        return x + self.n

    @torch.jit.export
    def __getstate__(self):
        return self.n, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]):
        print("restored")
        self.n = state[0]
        self.training = state[1]


@pytest.mark.parametrize("command", [["inspect"], ["code", "--passes"], ["graph"]])
def test_looking_runs_no_code(cli, command):
    assert "restored" not in cli.out(*command, write(saved(Restored())))


def test_a_custom_class_is_named_although_the_archive_cannot_load(cli):
    module = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))
    with zipfile.ZipFile(io.BytesIO(archive := saved(module))) as zipped:
        records = [name.partition("/")[2] for name in zipped.namelist()]
    known = {"name": "quantized::LinearPackedParamsBase", "is_missing": False}
    assert cli.json("inspect", write(archive))["custom_classes"] == [known]
    text = cli.out("inspect", "m.pt", "--all")
    assert "packed qint8[3, 4]" in text and "12 qint8 + 3 float32 packed weights" in text
    renames = {
        name: lambda data: data.replace(b"PackedParamsBase", b"PackedParamsNext")
        for name in records
        if name.endswith((".py", "data.pkl"))
    }
    text = cli.out("inspect", write(rewritten(archive, renames)))
    assert "  quantized::LinearPackedParamsNext (missing)\n" in text


def test_a_constant_that_would_fill_the_memory_is_not_made(cli):
    write(assembled("return torch.add(x, torch.ones([100000, 100000, 100]))"))
    assert cli.json("inspect", "m.pt")["state"] == []
    assert "100000" in cli.out("code", "m.pt", "--passes")


def test_a_damaged_archive_is_described_or_refused(cli):
    archives, statuses = specimens(), set()
    for seed in range(100):
        write(mutated(archives, seed))
        for words in (["inspect"], ["code", "--passes"], ["graph"]):
            status, _, err = cli(*words, "m.pt")
            assert "relight itself" not in err, seed
            statuses.add(status)
    assert statuses == {0, 1}


@needs_corpus
@pytest.mark.parametrize("name", ["silero-vad", "unitree-g1-lstm-policy", "unet-nuclei-traced-v1"])
def test_a_published_archive_is_as_pytorch_sees_it(cli, name):
    case = json.loads((CORPUS / "public" / name / "case.json").read_text())
    archive = CORPUS / "public" / name / case["archive"]
    facts = cli.json("inspect", archive)
    count = sum(each.numel() for each in torch.jit.load(archive).parameters())
    assert (facts["format_version"], facts["is_supported"]) == (case["format_version"], True)
    assert facts["parameters"] == {"float32": count}


def test_code_before_and_after_the_passes(cli):
    before, after = (cli.out("code", "policy.pt", *more) for more in ([], ["--passes"]))
    assert before.startswith("def forward(self") and "(body).forward(x, )" in before
    assert "torch.linear(" in after and ".forward(" not in after
    assert cli.json("code", "policy.pt", "--method", "body.2")["method"] == "ReLU.forward"


def test_a_graph_before_and_after_the_passes(cli):
    write(assembled("n = torch.add(3, 4)\nunused = torch.relu(x)\nreturn torch.mul(x, n)"))
    before, after = (cli.out("graph", "m.pt", *more) for more in ([], ["--passes"]))
    assert re.findall(r"aten::\w+", before) == ["aten::add", "aten::relu", "aten::mul"]
    assert "value=7" in after and "aten::add" not in after
    assert cli.json("graph", "m.pt")["graph"].strip() == before.strip()


@pytest.mark.parametrize("command", ["code", "graph"])
def test_a_mistyped_method(cli, command):
    assert "did you mean `pick`?" in cli.error(command, "policy.pt", "--method", "pik")
    assert "did you mean `body`?" in cli.error(command, "policy.pt", "--method", "bdy.0")


def parts_of(svg):
    """The tags that it has, and its lines of text."""
    elements = list(ElementTree.fromstring(svg).iter())
    tags = {each.tag.partition("}")[2] for each in elements}
    return tags, [each.text for each in elements if each.tag.endswith("text")]


@needs_graphviz
def test_a_drawing(cli):
    assert cli.out("graph", "policy.pt", "--passes", "--svg", "policy.svg") == ""
    _, texts = parts_of(Path("policy.svg").read_text())
    assert {"Policy.forward", "x: Tensor", "linear", "weight = self.body.0.weight"} <= {*texts}
    assert {"set self.steps", "then", "return"} <= {*texts}
    assert cli.out("graph", "policy.pt", "--passes", "--svg") == Path("policy.svg").read_text()


def test_a_drawing_that_cannot_be_made(cli, monkeypatch):
    write(assembled("x = torch.relu(x)\n" * 1500 + "return x"))
    assert "too many to draw" in cli.error("graph", "m.pt", "--svg")
    assert "ends in .svg" in cli.error("graph", "--svg", "policy.pt", "m.pt")
    monkeypatch.setenv("PATH", "")
    assert "needs Graphviz" in cli.error("graph", "policy.pt", "--svg", "policy.svg")


HOSTILE = '\x1b[2J\x9b\u202e"];<script>&lt;\\N[bold]\nMethods'


class Loud(nn.Module):
    def __init__(self):
        super().__init__()
        self.note = HOSTILE
        self.parts = nn.ModuleDict({"NAME": nn.Tanh()})

    def forward(self, x, batch: dict[str, Tensor], mode: str = HOSTILE):
        print(self.note)
        return {self.note: self.parts["NAME"](batch['<a href="x">\x1b\\N&lt;'])}


@pytest.mark.parametrize(
    "words",
    [
        ["inspect"],
        ["inspect", "--all"],
        ["code"],
        ["code", "--passes"],
        ["graph"],
        ["run", "1", json.dumps({'<a href="x">\x1b\\N&lt;': 1})],
        ["run", "1", "{}"],
    ],
)
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_an_archives_text_stays_text(cli, words, form):
    write(torch.jit.script(Loud()).save_to_buffer({HOSTILE: HOSTILE}))
    status, out, err = cli(words[0], "m.pt", *words[1:], *form)
    assert status == (words[-1] == "{}") and re.search("x1b|u001b|033", out + err)
    assert (out + err).replace("\n", "").isprintable()
    if words[0] == "inspect":
        assert out.splitlines().count("Methods") == (not form)
    if form and not status:
        assert json.loads(out)


@needs_graphviz
def test_an_archives_text_stays_text_in_a_drawing(cli):
    tags, texts = parts_of(cli.out("graph", write(saved(Loud())), "--svg"))
    assert tags <= {"svg", "g", "title", "text", "path", "polygon"}
    assert any(repr('<a href="x">\x1b\\N&lt;') in text for text in texts)
