"""Runs hot stretches of small tensor operators as bare NumPy calls.

On a small tensor, an operator's checks and the making of its `Tensor` cost several times its
arithmetic. A *stretch* is a run of common operators with no effect but, perhaps, a last write.
Once it is hot it is translated for the dtypes and ranks that it meets, at any sizes, and only the
values that leave it become tensors.

A translation gives just what the operators would. Under a tape, and wherever anything is unusual
or wrong, it gives up having changed nothing, and the operators run after all. So they remain the
one definition, and the one place where errors are worded.

Start at `members`, which finds stretches. `stubs` counts their runs, and calls `translation`.
"""
