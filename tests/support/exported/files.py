"""Writes `.pt2` files by hand, and in the layouts of older versions of PyTorch."""

import io
import json

from support.archives.records import records_of, zipped
from support.optional_torch import torch

PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
LEAF = {"type": None, "context": None, "children_spec": []}
FLOAT32, STRIDED = 7, 7
SYMBOL = "Symbol('s0', positive=True, integer=True)"


def tensor(name):
    return {"as_tensor": {"name": name}}


def meta(sizes, strides=(1,), offset=0, dtype=FLOAT32):
    def size(each):
        return {"as_expr": {"expr_str": each}} if isinstance(each, str) else {"as_int": each}

    found = {"dtype": dtype, "requires_grad": False, "layout": STRIDED}
    lists = {"sizes": list(map(size, sizes)), "strides": list(map(size, strides))}
    return found | lists | {"storage_offset": size(offset)}


def node(target, outputs=("y",), metadata=None, *positional, **named):
    """An operand that is a string names a tensor."""
    operands = [("", each) for each in positional] + list(named.items())
    return {
        "target": target,
        "inputs": [
            {"name": name, "arg": tensor(each) if isinstance(each, str) else each, "kind": 1}
            for name, each in operands
        ],
        "outputs": [tensor(each) if isinstance(each, str) else each for each in outputs],
        "metadata": metadata or {},
    }


def graph(nodes, inputs=("x",), outputs=("y",)):
    ends = {"inputs": list(map(tensor, inputs)), "outputs": list(map(tensor, outputs))}
    return ends | {"nodes": nodes, "tensor_values": {}}


def nest(kind, *children, context=None):
    return {"type": kind, "context": json.dumps(context), "children_spec": list(children)}


NEGATION = node("torch.ops.aten.neg.default", self="x")


def program(nodes=(NEGATION,), *, size=SYMBOL, argument=LEAF, result=LEAF, weight=None, **fields):
    """The JSON of a program from a vector `x` to `y`. `w` is the parameter that `weight` names."""
    body = graph(list(nodes), ["w", "x"] if weight else ["x"])
    body["tensor_values"]["x"] = meta([size])
    held = [{"parameter": {"arg": {"name": "w"}, "parameter_name": weight}}] if weight else []
    keywords = nest("builtins.dict", context=[])
    arguments = nest("builtins.tuple", nest("builtins.tuple", argument), keywords)
    specs = {"in_spec": json.dumps([1, arguments]), "out_spec": json.dumps([1, result])}
    module = {
        "graph": body,
        "signature": {
            "input_specs": [*held, {"user_input": {"arg": tensor("x")}}],
            "output_specs": [{"user_output": {"arg": tensor("y")}}],
        },
        "module_call_graph": [{"fqn": "", "signature": specs | {"forward_arg_names": ["x"]}}],
    }
    version = {"major": 8, "minor": 0}
    return {"graph_module": module, "range_constraints": {}, "schema_version": version, **fields}


def packed(document, weights=None, **records):
    """`weights` has the `meta` of each, and they all lie in the record `data/weights/weight_0`."""
    entry = {"path_name": "weight_0", "is_param": True, "use_pickle": False}
    config = {name: entry | {"tensor_meta": each} for name, each in (weights or {}).items()}
    standard = {
        "archive_format": "pt2",
        "archive_version": "0",
        PROGRAM: document if isinstance(document, (str, bytes)) else json.dumps(document),
        WEIGHTS: json.dumps({"config": config}),
        CONSTANTS: json.dumps({"config": {}}),
        "data/weights/weight_0": bytes(16),
    }
    return zipped(standard | records)


def checkpoint(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def in_layout_of(version, exported, file, **options):
    """`file` holds `exported`. PyTorch 2.8 pickled the tensors, and 2.6 had other names too."""
    records = records_of(file)
    state, constants = checkpoint(exported.state_dict), checkpoint(exported.constants)
    if version == "2.8":
        kept = {name: data for name, data in records.items() if not name.startswith("data/")}
        pickles = {"data/weights/model.pt": state, "data/constants/model.pt": constants}
        return zipped(kept | pickles, **options)
    extra = {f"extra_files/{n[6:]}": data for n, data in records.items() if n.startswith("extra/")}
    old = {"serialized_exported_program.json": records[PROGRAM], "version": "8.2"}
    old |= {"serialized_state_dict.pt": state, "serialized_constants.pt": constants}
    return zipped(old | extra, **{"folder": ""} | options)
