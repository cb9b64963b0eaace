"""`relight.remote`, which runs a call on a Dask cluster. Dask is imported at the first call.

Start with `calls.py`, which submits a call, and `worker.py`, which runs it. `pickles.py`,
`uploads.py` and `cluster.py` get code and modules to the workers. `tasks.py` and `lifetimes.py` are
behind an `RRef`. `compiled.py` is for a `remote` call inside a script.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from relight.api.remote.compiled import Caller
from relight.api.scripting.host import Host
from relight.frontend.python.core.handlers import RAW, handles
from relight.frontend.python.objects import remote_calls
from relight.values.references import RRef

__all__ = ["RRef", "remote"]

T = TypeVar("T")


def remote(script: Callable[..., T], /, *args: Any, **kwargs: Any) -> RRef[T]:
    """Starts a call on the cluster of the current Dask client, and gives a reference to its result.

    `script` is a script function, a module or a module's method. The call works on copies of the
    module and the arguments as they are now. An `RRef` among the arguments is replaced by its
    value on the worker, unless the parameter is annotated as an `RRef`.
    """
    from relight.api.remote.calls import submit

    return submit(script, args, kwargs)


handles(remote, style=RAW)(remote_calls.submit)
Host.new_remote_caller = functools.partial(Caller, remote)
