"""Sizes that come from data: the count of a mask, or a computed int that is used as a size.

Each is a new symbol, whose value a `Measure` step reads. The plan works out the sizes that depend
on it then, so it serves every count. `x[x > 0]` is recorded as

    mask = greater(x, 0);  count = count_true(mask);  n = measure(count)
    places = true_places(mask, n);  gather(x, 0, places)
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from relight.native.regions.trace import Call, Constant, Measure, Operand, evaluate
from relight.native.shapes.symbolic import is_pinned, sizes_in
from relight.tensor.primitive import Form, Primitive, UntraceableError

if TYPE_CHECKING:
    from relight.native.regions.recording.tracer import Tracer

# Each makes the recorder compute all that leads up to it, and adds a variable to later formulas.
_MOST_MEASURED = 256
# A plan that needs the very values of more would hardly ever meet them all again.
MOST_CHECKS = 64


def measure(tracer: Tracer, count: Operand, is_size: bool) -> int:
    if (key := (Measure, count)) not in tracer.shared:
        is_constant = isinstance(count.node, Constant) and next(sizes_in(count), None) is None
        if tracer.symbols.oracle and not is_constant:
            value = tracer.symbols.oracle.count(is_size)
        else:
            value = count.within(evaluate(count.node, tracer.values)).item()
        if is_constant:
            return int(value)
        if len(tracer.symbols.measured) >= _MOST_MEASURED:
            raise UntraceableError(f"it takes over {_MOST_MEASURED} sizes from computed values")
        if sum(map(is_pinned, tracer.symbols.measured)) >= MOST_CHECKS:
            raise UntraceableError(f"its course depends on over {MOST_CHECKS} computed values")
        tracer.shared[key] = size = tracer.symbols.measure(value, is_size)
        tracer.append(Measure(count, size))
    found: int = tracer.shared[key]
    return found


def once(primitive: Primitive, tracer: Tracer, form: Form, *args: Any) -> Operand:
    """Lowers a primitive only once for the same arguments, so that one mask has one count."""
    if (key := (primitive, *args)) not in tracer.shared:
        tracer.shared[key] = tracer.add(Call(primitive, args, *form))
    result: Operand = tracer.shared[key]
    return result
