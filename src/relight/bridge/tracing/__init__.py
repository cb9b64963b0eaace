"""Records a call of PyTorch code with `torch.export`, and makes a graph of the record.

Start at `recording`, which runs the call under `observer`. `translation` and `methods` make a
method of the record, and `history` checks that the trace stays right on later calls. What export
cannot record becomes one of the `steps`: see `control_flow` and `scripts`.
"""

import torch

from relight.errors import UnsupportedError

if torch.__version__ < "2.9.0.dev0":
    raise UnsupportedError(
        f"tracing with PyTorch {torch.__version__}", help="tracing needs PyTorch 2.9 or later"
    )
