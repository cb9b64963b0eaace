"""The families that few models need. None may add to a name that a common family has."""

from relight.ops.extensions import torch_scatter, torchvision  # noqa: F401
from relight.ops.legacy import old_fourier, removed_linalg  # noqa: F401
from relight.ops.linalg import eigenvalues, factorizations, linear_systems, matrix_norms, products  # noqa: F401
from relight.ops.nn import (  # noqa: F401
    class_losses,
    distances,
    flash_attention,
    grid_sampling,
    margin_losses,
    unpooling,
)
from relight.ops.quantized import observers  # noqa: F401
from relight.ops.signal import fourier, spectrogram, window_functions  # noqa: F401
from relight.ops.sparse import arithmetic, creation, structure  # noqa: F401
from relight.ops.sparse import products as sparse_products  # noqa: F401
from relight.ops.statistics import differences, histograms, moments, quantiles, segments  # noqa: F401
from relight.ops.tensors import foreach, rearranging, scans, uniqueness, view_copies  # noqa: F401
