"""What is known of a whole program's types: annotations, classes, modules and globals.

Nothing here emits code. Start at `program`, which compiles each function again until the `facts`
that it was compiled on stop widening. `describer` gives types to Python's objects.
"""
