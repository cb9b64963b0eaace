"""What `import relight` offers. Each file here is an entry point, or a helper that they share.

- `conversion/` turns the caller's values into run-time values, and back.
- `objects/` has the handles that the caller holds: modules, their methods, and gradients.
- `scripting/` is `relight.script`, and keeps compiled code in step with Python's globals.
- `checking/` finds every compile error in a file, for `relight check`.
- `remote/` is `relight.remote`, which runs calls on a Dask cluster.

Each group imports only those listed before it. Start with `loading.py`, then `objects/module.py`.
"""
