"""Walks a graph for one call, leaving guards, a trace of tensor work, and effects.

Start at `recorder`, which walks the graph. `capture` guards what it reads, `tracer` and `lowering`
build the trace, and `ending` makes the result; `call` puts these together as a region, whose
instructions `assembly` writes. `symbol_choice` picks the sizes that are symbols and
`size_operators` passes them to operators; `varying_numbers` and `number_operands` do that for the
other numbers that change.
"""
