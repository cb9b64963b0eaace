"""Turns calls of ATen operators, written as `name(arguments)`, into programs to check."""

import re

from support.against_torch import check_raises


def program(calls, inputs):
    """Its source, and a maker of its arguments. `inputs` has a maker for each one-letter name."""
    names = [name for name in inputs if re.search(rf"(?<![\w'.]){name}\b(?!=)", calls)]
    body = re.sub(r"(?<![\w.])(?!float)(\w\w+)\(", r"aten.\1(", calls)
    return f"def f({', '.join(names)}):\n    return {body}", lambda: [inputs[n]() for n in names]


def check_rejected(source, make_args, cause):
    check_raises(source, make_args(), cause)
