"""Archives that relight saves give the right answers on other builds of PyTorch."""

import contextlib
import copy
import importlib.util
import io
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from machines import chosen, python, run_tests
from support.corpus import CORPUS, corpus_case
from support.example_modules import EXAMPLES, Shape
from support.values import to_numpy

import relight

cases, _ = corpus_case("silero-vad")


def write_case(folder, script, calls, tolerance=1e-5, **info):
    """Each call is a method's name, its arguments and its expected result."""
    data, arrays = io.BytesIO(), {}
    relight.save(script, data)
    rows = [
        {"method": name, "args": cases.encode(args, arrays), "expected": cases.encode(want, arrays)}
        for name, args, want in calls
    ]
    info = {"grad": False, "is_stateless": False, **info}
    info |= {"archive": "saved.pt", "tolerance": tolerance, "calls": rows}
    folder.mkdir()
    (folder / "saved.pt").write_bytes(data.getvalue())
    (folder / "case.json").write_text(json.dumps(info))
    np.savez(folder / "values.npz", **arrays)


def loaded_archives(root):
    for path in sorted(CORPUS.glob("public/*")):
        case = cases.read(path)
        calls = [(call.method, call.args, call.expected) for call in case.calls]
        info = {"original": str(case.archive), "grad": "aten::grad" in case.info["operators"]}
        module = relight.load(case.archive).eval()
        write_case(root / case.name, module, calls, case.tolerance, **info)


def scripted_functions(root):
    for path in sorted(CORPUS.glob("language/classic/*.py")):
        spec = importlib.util.spec_from_file_location(f"corpus_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for name, function in vars(module).items():
            if name.startswith("case_"):
                calls = [("forward", [], to_numpy(function()))]
                folder, script = root / f"{path.stem}.{name}", relight.script(function)
                with contextlib.suppress(relight.SaveError):
                    write_case(folder, script, calls, grad=True, is_stateless=True)


def module_cases(root, names, compile_):
    for name in names:
        make, shapes = EXAMPLES[name]
        module = make().eval()
        args = [torch.randn(each) if isinstance(each, Shape) else each for each in shapes]
        script = compile_(copy.deepcopy(module), args)
        with torch.no_grad():
            calls = [("forward", to_numpy(args), to_numpy(module(*args))) for _ in range(3)]
        write_case(root / name, script, calls, 1e-4, needs=NEEDS.get(name, []))


# The source of `torch.nn` calls this operator, which came with PyTorch 2.0.
NEEDS = {"encoder": ["scaled_dot_product_attention"]}
MODULES = ["resnet", "Streaming", "LanguageModel", "encoder", "Containers", "Derived"]


def scripted_modules(root):
    module_cases(root, MODULES, lambda module, args: relight.script(module))


def traced_modules(root):
    names = ["resnet", "LanguageModel"]
    module_cases(root, names, lambda module, args: relight.trace(module, tuple(args)))


@pytest.fixture(
    scope="module", params=[loaded_archives, scripted_functions, scripted_modules, traced_modules]
)
def archives(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param.__name__)
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        request.param(root)
    return root


@pytest.mark.parametrize("build", chosen("torch-1.13", "torch-2.5", "torch-2.14"))
def test_saved_archives_run(archives, build):
    python(build, Path(__file__).with_name("run_saved.py"), CORPUS, archives)


@pytest.mark.parametrize("build", chosen("torch-2.9", "torch-2.14"))
def test_tracing_works_beside(build):
    names = "nested_arguments or state_is_named or test_methods or script_calls or serves_every"
    run_tests(
        build, "tests/bridge/test_tracing.py", "-k", f"{names} or packed or to_data or gradients"
    )
    run_tests(
        build, *(f"tests/bridge/test_tracing_{each}.py" for each in ("control_flow", "scripts"))
    )


@pytest.mark.parametrize("build", chosen("torch-2.9", "torch-2.14"))
def test_exported_programs_run(build):
    files = "tests/archive/exported/test_exported_programs.py", "tests/slow/test_exported_kinds.py"
    run_tests(build, *files, "-k", "not (library or commands_that or regions)")
