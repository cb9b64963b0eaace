"""Compiles the code that an archive holds, with TorchScript's meaning and its declared types.

Start at `functions`, and then `statements` and `expressions`. `sugared` has what an expression is
before it becomes a value of the graph.
"""
