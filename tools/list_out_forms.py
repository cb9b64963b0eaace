"""Writes src/relight/ops/registry/out_list.py: which of PyTorch's operators have an `out=` form."""

import collections
import contextlib
import itertools
import re
import textwrap
import warnings
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db

from relight import CompileError
from relight.ops.registry.out_forms import OPTIONS
from relight.types.parsing import parse_schema

HEADER = '''"""PyTorch's `out=` forms. Written by tools/list_out_forms.py."""

# The overloads that have one, by its own overload name and the names of its outputs. In that
# name, `*` stands for the plain overload's. An output is `argument:result` where both are named.
'''


def out_forms():
    families = collections.defaultdict(list)
    for schema in torch._C._jit_get_all_schemas():
        if re.fullmatch(r"aten::[a-z](?!.*backward)\w*", schema.name):
            with contextlib.suppress(CompileError):  # It names a type that relight lacks.
                families[schema.name].append(parse_schema(str(schema)))
    for family in families.values():
        for form in family:
            outs = [a for a in form.arguments if a.keyword_only and a.alias and a.alias.is_written]
            inputs = list(form.arguments[: -len(outs)])
            plain = [s for s in family if list(s.arguments) == inputs] or [
                s for s in family if [a for a in s.arguments if a.name not in OPTIONS] == inputs
            ]
            if outs and plain and len(outs) == len(form.returns):
                overload = "*_out" if form.overload == f"{plain[0].overload}_out" else form.overload
                names = [f"{a.name}:{r.name}".rstrip(":") for a, r in zip(outs, form.returns)]
                yield " ".join([overload, *names]), plain[0].full_name.removeprefix("aten::")


def casts(op):
    """Whether a wider `out` gets the result that is computed without it, cast."""
    dtype = torch.float32 if op.supports_dtype(torch.float32, "cpu") else torch.int32
    answers = []
    for sample in itertools.islice(op.sample_inputs("cpu", dtype), 6):
        try:
            result = op(sample.input, *sample.args, **sample.kwargs)
            out = torch.empty(result.shape, dtype=torch.promote_types(result.dtype, torch.double))
            op(sample.input, *sample.args, **sample.kwargs, out=out)
        except Exception:
            return False
        answers.append(torch.allclose(out, result.to(out.dtype), 0, 0, equal_nan=True))
    return bool(answers) and all(answers)


def literal(names):
    lines = textwrap.wrap(" ".join(sorted(names)), 88)
    return "(" + "\n".join(f'"{line} "' for line in lines) + ")"


def main():
    warnings.simplefilter("ignore")
    groups = collections.defaultdict(list)
    for form, name in out_forms():
        groups[form].append(name)
    casting = {
        each.name.replace(".", "_").removeprefix("torch_")
        for op in op_db
        if op.supports_out and casts(op)
        for each in (op, *op.aliases)
    }
    entries = "".join(f'"{form}": {literal(names)},\n' for form, names in sorted(groups.items()))
    (Path(__file__).parents[1] / "src/relight/ops/registry/out_list.py").write_text(
        f"{HEADER}FORMS = {{\n{entries}}}\n\n"
        f"# These cast their result to the dtype of `out`.\nCASTING = {literal(casting)}\n"
    )


if __name__ == "__main__":
    main()
