"""Random modules that branch and loop on values, and alias their tensors in every container.

Every element is a small whole number, so no rounding can send two engines down different paths.
In a template, a field such as `{v}` is a random choice, which is the same wherever it recurs.
"""

import random
import string
import textwrap

import numpy as np

_HEADER = """\
import torch
from torch import Tensor, nn
from typing import Dict, List, Optional, Tuple


class Box:
    def __init__(self, t: Tensor, n: int):
        self.t = t
        self.n = n

    def swap(self, t: Tensor) -> Tensor:
        old = self.t
        self.t = t
        self.n += 1
        return old


class Counted:
    def __init__(self, box: Box, t: Tensor):
        self.box = box
        self.t = t

    def __enter__(self):
        self.box.n += 1

    def __exit__(self, kind, error, trace):
        self.t.neg_()


def fit(x: Tensor, n: int) -> Tensor:
    return torch.cat([x, torch.ones(n)])[:n] % 5


def optional(x: Tensor, is_given: bool) -> Optional[Tensor]:
    return x if is_given else None


def extend(ts: List[Tensor], x: Tensor):
    for part in x[:2].split(1):
        if len(ts) < 6:
            ts.append(part)


def checked(x: Tensor, most: int) -> Tensor:
    x.add_(1)
    if bool((x > most).any()):
        raise ValueError("over " + str(most))
    return x[1:]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.arange(9.0).reshape(3, 3) % 4 - 1, requires_grad=False)
        self.register_buffer("ring", torch.arange(6.0))
        self.kept = torch.ones(2)
        self.items = [torch.zeros(3)]
        self.shape = [1, 3]
        self.count = 0
        self.gain = 1.0
        self.flag = False
"""
_STATE = ("weight", "ring", "kept", "items", "shape", "count", "gain", "flag")

# The type of each variable that may be a parameter, and its value where it is not.
_PARAMETERS = {
    "b": ("Tensor", "a[1:]"),
    "m": ("Tensor", "fit(a, 6).view(2, 3)"),
    "i": ("int", "2"),
    "f": ("float", "0.5"),
    "s": ("str", "'k'"),
    "ts": ("List[Tensor]", "[a, b]"),
    "d": ("Dict[str, Tensor]", "{'k': b}"),
    "o": ("Optional[Tensor]", "b if len(a) > 2 else None"),
}
_RESULT = "Tuple[Tensor, Tensor, Tensor, Tensor, int, int, float, str, List[Tensor], List[int]]"

# By feature: the fields' choices. A program has `core` and some of the others.
_FEATURES = {
    "core": {
        "v": ["a", "b", "c"],
        "n": ["i", "j"],
        "k": ["0", "1", "2", "3"],
        "view": ["{v}", "{v}", "{v}[1:]", "{v}[::2]", "{v}[:{int}]", "{v}[{int}:]", "{v}.detach()"],
        "fresh": [
            *(
                "({view} + {k}) % 7",
                "({view} * {view2}.sum()) % 5 - 2",
                "-{view}",
                "{view}.clone()",
            ),
            *("{view}.flip(0)", "({view} - {int}).clamp(-9, 9)", "{view}.cumsum(0) % 6"),
            *("torch.cat([{view}, {view2}])[:7]", "fit({view}, len({v})) + {v} % 3"),
            *("torch.arange({int} % 5).float()", "torch.full([{int} % 3], 2.0)"),
        ],
        "vector": ["{view}", "{fresh}"],
        "int": ["{n}", "{n}", "{k}", "len({v})", "{v}.numel() - 1", "int({view}.sum()) % 4"],
        "test": [
            *("bool({view}.sum() > {k})", "float({vector}.sum()) % 2.0 > f", "len({v}) > {k}"),
            *("{int} % 2 == 0", "{n} < {int}", "bool(({view} > 3).any())", "not ({test})"),
            *("len({v}) > 0 and bool({v}[-1] > 1)", "{test} or {test2}"),
        ],
        "do": [
            *("{v} = {vector}", "{v} = {view}", "{v} = {fresh}", "{v}, {v2} = {v2}, {vector}"),
            *("{n} = ({int} + {int2}) % 5", "f = float({view}.sum()) % 3.0", "ns.append({int})"),
            *("{v} = {view} if {test} else {vector}", "{v} = ({view} * (f * 2)).floor() % 4"),
            "ns.append(int({vector}.sum()))",
        ],
    },
    "writes": {
        "do": [
            *("{view}.add_(1)", "{view}.neg_()", "{view}.fill_({int})", "{v} += {view}.sum() % 3"),
            *("{v}.copy_(fit({view}, len({v})))", "{v}[1:] = {v}[:-1] + 1", "{v}[:{int}] = f"),
            "if len({v}) > 0:\n    {v}[{int} % len({v})] = {int2}",
            "{v} = {view}.add_(1)",
            "torch.add({v} % 3, 1, out={v})",
        ]
    },
    "elements": {
        "cell": ["{v}[e]", "{v}[e]", "{v}[0]", "{v}[-1 - e]", "{v}[{n} % (e + 1)]", "acc"],
        "scalar": ["({cell} + {cell2}) % 5", "{cell} % 3 - {n} % 2", "-{cell}", "{cell}.clone()"],
        "step": [
            *("{v}[e] = {scalar}", "{v}[e] += 1", "acc = {cell}", "acc = {scalar}", "acc += 1"),
            *("{v}[0], {v2}[e] = {v2}[e], {v}[0]", "{n} = int({cell}) % 4", "{v}[e] = {n}"),
            *("pairs.append(({n}, float({cell}) % 2.0))", "pairs.sort()", "ns.append(int({cell}))"),
            "if len(pairs) > 1:\n    j, f = pairs.pop({n} % 2)",
            "if len(pairs) > 0:\n    pairs[-1] = (pairs[0][0] + 1, f)",
            "if bool({cell} > {scalar}):\n    {step}\n    {step2}\nelse:\n    {step3}",
            "if float({cell}) > 3.0:\n    {step}\n    break",
        ],
        "do": [
            *[
                "acc = {view}.sum() % 3\npairs = [(1, 1.0)]\n"
                "for e in range(min(len(a), min(len(b), len(c)))):\n"
                "    {step}\n    {step2}\n    {step3}\n"
                "ts.append(acc.unsqueeze(0))\nns += [pair{u}[0] for pair{u} in pairs]"
            ]
            * 5,
            "for e in range(len({v})):\n    {v}[e] = {v}[e] % 3 + e",
            "for e in range(1, len({v})):\n    {v}[e] += {v}[e - 1] % 2",
            "for e in range(min(len({v}), len({v2}))):\n"
            "    if bool({v}[e] > {v2}[e]):\n        {v2}[e] = {v}[e] - 1\n        j += 1",
            "if len({v}) > 0:\n    cell = {v}[0]\n    {do}\n    ns.append(int(cell))",
            "if len({v}) > 0:\n    {n} = int({v}[-1]) % 4",
        ],
    },
    "masks": {
        "fresh": [
            *("{v}[{v} > {k}]", "{v}[{v} % 2 == 0]", "({view} > 1).nonzero()[:, 0].float()"),
            *("torch.unique({view})", "{view}.sort()[0]", "{v}.masked_select({v} < {int})"),
            "{v}.repeat_interleave({v}.long() % 3)[:6]",
            "{v}[{v}.argsort(stable=True)[:{int}]]",
        ],
        "int": ["len({v}[{v} > {k}])"],
        "do": ["{v}[{v} > {k}] = {int}", "m = m[m[:, 0] > 0]", "{v}.masked_fill_({v} < 0, 2)"],
    },
    "matrices": {
        "view": ["m[:, {k} % 3]", "m.t()[1]"],
        "fresh": ["m.sum(0) % 5", "(m @ fit({view}, 3)) % 7", "m.flatten()[:5] + 1"],
        "int": ["m.size(0)", "m.size()[0]"],
        "do": [
            *("m = (m @ self.weight.t()) % 5", "m = m[1:]", "m = fit({view}, 3).unsqueeze(0)"),
            *("m = torch.cat([m, fit({view}, 3)[None]])[-4:]", "m[:, 0] += 1", "m = m.flip(0)"),
            "if len(m) > 0:\n    {v} = m[{int} % len(m)]",
            "size = m.size()\n{do}\nm = torch.ones(size) + m.sum() % 3",
            "turned = self.weight.t()\n{do}\nm = (m @ turned) % 4",
        ],
        "loop": [
            "for row{u} in m.unbind(0):\n    {v} = row{u}",
            "for row{u} in m:\n    row{u} += 1",
        ],
    },
    "lists": {
        "view": ["ts[{int} % len(ts)]", "ts[-1]", "ts[0]"],
        "fresh": ["torch.cat(ts)[:6]", "torch.stack([t.sum() % 5 for t in ts])[:5]"],
        "int": ["len(ts) % 4"],
        "do": [
            *("ts.append({vector})", "ts[{int} % len(ts)] = {vector}", "ts = [{view}, {vector}]"),
            *("ts.insert(0, {view})", "ts.reverse()", "ts = ts[-2:] + [{view}]"),
            "if len(ts) > 1:\n    {v} = ts.pop()",
            "other = ts\n{do}\nother.append({vector})",
            "{v} = torch.tensor(ns[-4:], dtype=torch.float32) % 5",
            "ns += torch.jit.annotate(List[int], {view}.long().tolist())",
            "ts = list(torch.cat([{view}, torch.ones(1)]).split(2))",
            "if len(ts) > 1:\n    del ts[{int} % len(ts)]",
            "sums = [{view}.sum() % 3, {view2}.sum() % 4]\nsums.remove(sums[{int} % 2])\n{do}\n"
            "{v} = torch.stack(sums)",
            "ts = [t[1:] if {test} else t for t in ts]",
            "extend(ts, {view})",
            "pair = [{view}, {vector}]\n{do}\n{v} = torch.cat(pair)[:5]",
        ],
        "loop": ["for t{u} in ts[:3]:\n    {v} = t{u}", "for t{u} in ts[-2:]:\n    t{u}.add_(1)"],
    },
    "dicts": {
        "view": ["d['k']", "d.get(s, {v})"],
        "test": ["s in d", "s.endswith('1')"],
        "int": ["len(s) % 4", "len(d)"],
        "do": [
            *("d[s] = {vector}", "d['k'] = {vector}", "s = s[-2:] + str({int})", "s = 'k'"),
            *("d = {{'k': {view}, s: {vector}}}", "s = '{{}}.{{}}'.format({int}, len(s))"),
            "if s != 'k' and s in d:\n    {v} = d.pop(s)",
        ],
        "loop": ["for key{u} in list(d.keys())[:3]:\n    s = key{u}"],
    },
    "records": {
        "view": ["p[0]", "box.t"],
        "int": ["p[1]", "box.n % 4"],
        "test": ["o is None", "{v} is {v2}"],
        "do": [
            *(
                "p = ({vector}, {int})",
                "{v}, {n} = p",
                "o = optional({vector}, True)",
                "o = optional({view}, {test})",
            ),
            *("box.t = {vector}", "box.n += 1", "box = Box({view}, {int})"),
            *("{v} = box.swap({vector})", "if o is not None:\n    {v} = o"),
            "same = box\n{do}\nsame.t = {vector}",
        ],
    },
    "state": {
        "view": ["self.ring", "self.ring[{int}:]", "self.weight[{k} % 3]", "self.kept"],
        "int": ["self.count % 4"],
        "test": ["self.flag", "self.count % 3 == 0"],
        "fresh": ["(fit({view}, 3) @ self.weight * self.gain).floor() % 5"],
        "do": [
            *("self.count += 1", "self.flag = {test}", "self.gain = f", "self.weight.neg_()"),
            *("self.ring.copy_(self.ring.roll(1))", "self.weight[{int} % 3] = fit({view}, 3)"),
        ],
    },
    "keeping": {
        "view": ["self.kept", "self.items[-1]"],
        "int": ["len(self.items)", "self.shape[0]"],
        "fresh": ["torch.ones(self.shape).sum(0)"],
        "do": [
            *("self.kept = {vector}", "self.kept = {view}", "self.items[0] = {vector}"),
            *("self.items = self.items[-2:] + [{vector}]", "self.shape[0] = {int} % 3"),
            "if len(self.items) < 4:\n    self.items.append({vector})",
            "self.ring = fit({view}, 6)",
        ],
    },
    "calls": {
        "do": [
            *("{v} = self.inner({vector})", "{v} = self.twin({view})", "self.inner.count += 1"),
            *("self.inner.kept = {view}", "self.twin.weight.neg_()", "self.inner.flag = {test}"),
            "for layer{u} in self.layers:\n    {v} = layer{u}({v})",
        ],
        "view": ["self.inner.kept", "self.twin.ring"],
    },
    "errors": {
        "do": [
            *("{v} = checked({view}, 6)", "assert {test} or {test2}, 'neither'", "{v} = d[s]"),
            *("ns.append(int({v}[{int}]))", "{v} = ({v} + {view}) % 5", "{v} = ts[{int}]"),
            *("ns.append(6 // {int})", "ns.append(int({view}.max()))", "{v}[{int}] = 1"),
            "if {test}:\n    raise RuntimeError('at ' + str({int}))",
            "{v} = {v2}[{view}.long() % 4]",
            "maybe{u} = ts if {test} else None\n{do}\nassert maybe{u} is not None\n"
            "j = len(maybe{u}) % 4",
            "{v}.add_(1)\n{v2} = {v}[{view}.long() % 4]\n{v}.neg_()",
        ]
    },
    "reshaping": {
        "do": [
            "{v} = {fresh}\n{v}.unsqueeze_(0)\nns.append({v}.dim())\n{v}.squeeze_(0)",
            "shape{u} = m.size()\nm.t_()\nif {test}:\n    ns += list(shape{u})\nm.t_()",
            "out{u} = torch.zeros(0)\nshape{u} = out{u}.size()\n{do}\n"
            "torch.add({view} % 3, 1, out=out{u})\n{v} = torch.cat([out{u}, torch.ones(shape{u})])",
            "{v} = {view}.clone()\n{v}.resize_([len({v}) // 2])",
            "own{u} = {fresh}\nts.append(own{u})\nown{u}.set_({view})",
        ]
    },
    "dtypes": {
        "view": ["{v}.float()", "{v}.unsqueeze(0)[0]", "{v}.narrow(0, 0, len({v}) // 2)"],
        "fresh": ["(z % 5).float()", "(z.double() % 2 + {int}).float()"],
        "int": ["int(z.sum()) % 3"],
        "do": [
            *("z = {view}.long()", "z = {view} > 1", "z = {view}.to(torch.int8)", "z = z[1:]"),
            *("z = {view}.double()", "z = {view}.half()", "z = torch.cat([z, z])[:5]", "z.zero_()"),
            *(
                "z = torch.tensor([{int}, {int2}])",
                "z = z * {int} % 4",
                "z = torch.stack([z, z])[1]",
            ),
            "for e in range(len(z)):\n    z[e] = z[e // 2].clone()",
            "if len(z) > 0:\n    f = float(z[0]) % 2.0",
        ],
    },
    "draws": {
        "fresh": ["torch.randint(5, [{int} % 4]).float()", "torch.randperm(len({v})).float()"],
        "test": ["bool(torch.rand(1) > 0.5)"],
    },
    "modes": {"block": ["with torch.no_grad():\n    {do}\n    {body}"]},
    "gradients": {
        "do": [
            "x{u} = {vector}.detach().requires_grad_(True)\n"
            "y{u} = x{u}[x{u} > {k}] if {test} else x{u}[1:]\n"
            "g{u} = torch.autograd.grad([(y{u} * y{u}).sum()], [x{u}])[0]\n"
            "assert g{u} is not None\n{v} = g{u} % 5",
            "x{u} = {view}.detach().requires_grad_(True)\n"
            "g{u} = torch.autograd.grad([(x{u} * x{u} * {int}).sum()], [x{u}])[0]\n"
            "if g{u} is not None:\n    {v} = g{u} % 7",
        ]
    },
    "long": {"loop": ["for e{u} in range(17 + {int} % 3):\n    {v} = ({v} + e{u}) % 5"]},
    "python": {
        "int": ["sum(int(t.sum()) for t in ts[:2]) % 4", "len({{len(t) for t in ts}})"],
        "test": ["any(t is {v} for t in ts)", "{v}.shape == {v2}.shape"],
        "view": ["max(ts, key=len)", "{v}[..., 1:]"],
        "do": [
            *("{v}, *rest = ts", "ts = sorted(ts, key=len)", "s = f'{{s[-1:]}}{{{n}:02d}}'"),
            *("ns.extend(int(t) for t in {view}.tolist()[:2])", "d = {{**d, s: {view}}}"),
            *("ts[:1] = [{view}, {vector}]", "{v} = d.setdefault(s, {vector})", "ts += [{view}]"),
            "def inner{u}(x):\n    box.t = x\n    return x.add_(1)\n{v} = inner{u}({view})",
        ],
        "block": [
            "with Counted(box, {view}):\n    {body}",
            "{loop}\n    {trip}\nelse:\n    {do}",
        ],
        "loop": ["for j, (t{u}, u{u}) in enumerate(zip(ts[:3], {view})):\n    t{u} += u{u} % 2"],
    },
    "handlers": {
        "block": [
            "try:\n    {body}\n    {risk}\n    {do}\nexcept {caught}:\n    {body2}",
            "try:\n    {do}\n    {risk}\n    {body}\nfinally:\n    {do2}",
            "try:\n    {risk}\n    {do}\n    {risk2}\nexcept {caught}:\n    {do2}\n"
            "else:\n    {body}\nfinally:\n    {do3}",
            "try:\n    {do}\n    {risk}\nexcept Exception:\n    {do2}\n    if {test}:\n        raise",
        ],
        "caught": ["Exception", "(IndexError, KeyError)", "(RuntimeError, ValueError)"],
    },
}
_CONTROL = {
    "block": [
        *("if {test}:\n    {body}", "if {test}:\n    {body}\nelse:\n    {body2}"),
        *("{loop}\n    {trip}", "{loop}\n    {trip}"),
    ],
    "loop": [
        *("for e{u} in range({int} % 5):", "for e{u} in range(3):\n    {n} = e{u}"),
        "w{u} = 0\nwhile w{u} < 4 and ({test}):\n    w{u} += 1",
        "w{u} = 0\nwhile True:\n    w{u} += 1\n    if w{u} > 3 or {test}:\n        break",
        "w{u} = 0\nwhile len({v}) > 0 and w{u} < 5:\n    w{u} += 1\n    {v} = {v}[1:]",
    ],
}
_SOURCE_ONLY = ("handlers", "python")
_CHANCES = {"writes": 0.8, "gradients": 0.15, "modes": 0.2, "errors": 0.3, "keeping": 0.3}
_CHANCES |= {"reshaping": 0.15, "dtypes": 0.25, "draws": 0.15, "long": 0.15}


class _Writer:
    def __init__(self, rng, features, result):
        self._rng, self._result, self._names = rng, result, 0
        self._choices = {"risk": _FEATURES["errors"]["do"]}
        for table in (_CONTROL, *(_FEATURES[name] for name in features)):
            for field, templates in table.items():
                self._choices[field] = [*self._choices.get(field, ()), *templates]

    def body(self, count, depth=0, in_loop=False):
        lines = []
        for _ in range(count):
            is_block = self._rng.random() < (0.45, 0.25, 0)[min(depth, 2)]
            lines.append(self._field("block" if is_block else "do", depth, in_loop))
            if depth and self._rng.random() < 0.2:
                jump = self._rng.choice([self._result, *["break", "continue"] * 2 * in_loop])
                lines.append(f"if {self._field('test', depth, in_loop)}:\n    {jump}")
        return "\n".join(lines)

    def _field(self, field, depth, in_loop):
        if field in ("body", "trip"):
            return self.body(self._rng.randint(1, 3), depth + 1, in_loop or field == "trip")
        if field == "u":
            self._names += 1
            return str(self._names)
        template, text, chosen = self._rng.choice(self._choices[field]), "", {}
        for literal, name, _, _ in string.Formatter().parse(template):
            text += literal
            if name:
                if name not in chosen:
                    chosen[name] = self._field(name.rstrip("23"), depth, in_loop)
                line = text.rpartition("\n")[2]
                text += chosen[name].replace("\n", "\n" + " " * (len(line) - len(line.lstrip())))
        return f"({text})" if field in ("fresh", "int", "test") and " " in text else text


def _method(parameters, returned, body):
    formals = "".join(f", {name}: {_PARAMETERS[name][0]}" for name in parameters)
    lines = [
        f"{name}: {type_} = {value}"
        for name, (type_, value) in _PARAMETERS.items()
        if name not in parameters
    ]
    lines += [
        "c, j, p, box = b + 1, 1, (a, 1), Box(b, 0)",
        "ns: List[int] = []",
        "z = a.long()",
        *body.split("\n"),
    ]
    head = f"\n    def forward(self, a: Tensor{formals}) -> {returned}:\n"
    return head + "".join(f"        {line}\n" for line in lines)


class DynamicModule:
    """`source` defines `Model`, or if it `is_function`, `forward`. It is TorchScript too, unless it `is_python`."""

    def __init__(self, seed, is_python=False, is_function=False):
        self._seed, rng = seed, random.Random(seed)
        optional = [name for name in _FEATURES if name not in ("core", *_SOURCE_ONLY)]
        features = ["core", *(name for name in optional if rng.random() < _CHANCES.get(name, 0.4))]
        features += [name for name in _SOURCE_ONLY if is_python and rng.random() < 0.5]
        if is_function:
            features = [name for name in features if name not in ("state", "keeping", "calls")]
        self._parameters = [name for name in _PARAMETERS if rng.random() < 0.5]
        # Whether later calls take turns with a deep copy. TorchScript's copies share no views.
        self.is_copied = is_python and not is_function and rng.random() < 0.5
        self.is_function, self.is_watched = is_function, rng.random() < 0.4
        self.source, self._modules = _HEADER, ["self"]
        if "calls" in features:
            inner = _Writer(rng, [name for name in features if name != "calls"], "return c")
            self.source += _method([], "Tensor", inner.body(2) + f"\nreturn {rng.choice('abc')}")
        self.source += "\n\nclass Model(Stateful):\n"
        if "calls" in features:
            self._modules += ["inner", "twin"]
            self.source += (
                "    def __init__(self):\n        super().__init__()\n"
                "        self.inner, self.twin = Stateful(), Stateful()\n"
                "        self.layers = nn.ModuleList([Stateful()])\n"
            )
        listed = "ts + list(d.values())" if "dicts" in features else "ts"
        listed += " + [p[0], box.t]" * ("records" in features)
        result = f"return a, b, c, m, i, j, f, s, {listed}, ns"
        body = _Writer(rng, features, result).body(rng.randint(3, 7))
        body = "torch.manual_seed(len(a))\n" * ("draws" in features) + body
        self.source += (method := _method(self._parameters, _RESULT, f"{body}\n{result}"))
        if is_function:
            function = textwrap.dedent(method).replace("self, ", "", 1)
            self.source = _HEADER + function.replace("self.weight", "fit(a, 9).view(3, 3)")
            self._modules = []

    def disturb(self, module, call, convert):
        """Sometimes changes the state between calls, as its owner might."""
        rng = random.Random(f"{self._seed} before {call}")
        if self._modules and rng.random() < 0.15:
            name = rng.choice(self._modules)
            owner = module if name == "self" else getattr(module, name)
            tensor = convert(np.arange(rng.randrange(4), dtype=np.float32))
            setattr(owner, *rng.choice([("kept", tensor), ("flag", True), ("count", call)]))

    def state(self, module):
        owners = [module if name == "self" else getattr(module, name) for name in self._modules]
        return [getattr(owner, name) for owner in owners for name in _STATE]

    def arguments(self, call, convert):
        """Those of one call, as views of a few arrays. `convert` makes a tensor of an array."""
        rng = random.Random(f"{self._seed} {call}")
        vectors = []

        def storage():
            return convert(np.array([rng.randint(-2, 5) for _ in range(24)], np.float32))

        shared = storage()

        def vector():
            if vectors and rng.random() < 0.1:
                return rng.choice(vectors)
            base = shared if rng.random() < 0.3 else storage()
            start, step = rng.randrange(3), rng.choice([1, 1, 1, 2])
            vectors.append(base[start::step][: rng.choice([0, 1, 2, 3, 4, 4, 5, 6])])
            return vectors[-1]

        def matrix():
            rows, base = rng.randrange(5), shared if rng.random() < 0.2 else storage()
            flat = base[: 3 * rows]
            return flat.reshape(rows, 3) if rng.random() < 0.7 else flat.reshape(3, rows).T

        makers = {
            "b": vector,
            "m": matrix,
            "i": lambda: rng.randrange(5),
            "f": lambda: rng.choice([0.0, 0.5, 1.0, 2.0]),
            "s": lambda: rng.choice(["k", "k", "z1", ""]),
            "ts": lambda: [vector() for _ in range(rng.randint(1, 3))],
            "d": lambda: {key: vector() for key in ["k", "z1"][: rng.randint(1, 2)]},
            "o": lambda: vector() if rng.random() < 0.6 else None,
        }
        return (vector(), *(makers[name]() for name in self._parameters))
