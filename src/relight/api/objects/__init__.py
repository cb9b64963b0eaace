"""The handles that the caller holds: modules, objects, methods and gradients.

Start with `module.py`, and follow a call into `method.py`. `model.py` has what the handles of one
archive share: the engine, locks and limits. The other files each supply one feature of the handles,
such as saving (`serialization.py`), `warmup` (`dry_runs.py`) or `repr` (`descriptions.py`).
"""
