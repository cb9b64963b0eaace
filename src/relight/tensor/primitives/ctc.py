"""The primitive behind connectionist temporal classification."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relight.errors import index_error
from relight.tensor.core import Array, Tensor
from relight.tensor.primitive import Form, primitive


@primitive(lambda log_probs, *rest: Form(log_probs.dtype, log_probs.sizes[1:2]))
def alignment_likelihood(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[int],
    target_lengths: Sequence[int],
    blank: int,
) -> Array:
    """The logarithm of the chance that `[time, batch, class]` spells each target.

    Targets are the rows of a matrix, or follow each other in a vector.
    """
    _, batch, classes = log_probs.sizes
    lengths = np.array(target_lengths)
    # The states are each label, with a blank before and after.
    states = np.full((batch, 2 * lengths.max() + 1), blank)
    is_label = np.arange(lengths.max()) < lengths[:, None]
    listed = targets.array
    states[:, 1::2][is_label] = listed if listed.ndim == 1 else listed[:, : lengths.max()][is_label]
    if not 0 <= states.min() <= states.max() < classes:
        raise index_error(f"ctc_loss: the targets must lie between 0 and {classes - 1}")
    # A blank may be jumped, unless it parts two equal labels.
    jump = np.where(states[:, 2:] == states[:, :-2], -np.inf, 0)
    reached = np.full(states.shape, -np.inf)
    reached[:, 0] = 0
    for time in range(max(input_lengths)):
        arriving = reached.copy()
        arriving[:, 1:] = np.logaddexp(arriving[:, 1:], reached[:, :-1])
        arriving[:, 2:] = np.logaddexp(arriving[:, 2:], reached[:, :-2] + jump)
        arriving += np.take_along_axis(log_probs.array[time], states, 1)
        reached = np.where(np.less(time, input_lengths)[:, None], arriving, reached)
    rows = np.arange(batch)
    on_label = np.where(lengths > 0, reached[rows, 2 * lengths - 1], -np.inf)
    likelihood: Array = np.logaddexp(reached[rows, 2 * lengths], on_label)
    return likelihood
