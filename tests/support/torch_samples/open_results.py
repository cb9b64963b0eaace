"""Results that PyTorch leaves partly open, reduced to the parts that it does not.

Each function takes a sample's input, its other arguments and a result, as arrays. Applied to any
two right results, it gives the same.
"""

import numpy as np


def _argument(args, keywords, place, name, default):
    return args[place] if len(args) > place else keywords.get(name, default)


def _taken(input, indices, dim):
    """The elements that `indices` point to, whether or not they have kept `dim`."""
    if not input.ndim:
        return input + indices.astype(input.dtype)
    kept = indices if indices.ndim == input.ndim else np.expand_dims(indices, dim)
    return np.take_along_axis(input, kept, dim)


def _are_distinct(indices, dim):
    return not indices.ndim or bool(np.diff(np.sort(indices, dim), axis=dim).all())


def _choice(place_of_dim):
    """Among equal elements, any may be chosen, though none twice."""

    def settled(input, args, keywords, result):
        if keywords.get("stable") or (isinstance(result, np.ndarray) and result.dtype != np.int64):
            return result
        dim = _argument(args, keywords, place_of_dim, "dim", -1)
        *values, indices = result if isinstance(result, tuple) else (result,)
        is_valid = indices.ndim != input.ndim or _are_distinct(indices, dim)
        return values, np.zeros_like(indices), np.asarray(_taken(input, indices, dim)), is_valid

    return settled


def _topk(input, args, keywords, result):
    values, *rest, taken, is_valid = _choice(1)(input, args, keywords, result)
    if input.ndim and not _argument(args, keywords, 3, "sorted", True):
        dim = _argument(args, keywords, 1, "dim", -1)
        return np.sort(values[0], dim), values[0] - taken.astype(float), rest, is_valid
    return values, rest, taken, is_valid


def _median(input, args, keywords, result):
    return _choice(0)(input, args, keywords, result) if isinstance(result, tuple) else result


def _adjoint(matrices):
    return matrices.swapaxes(-1, -2).conj()


def _factors(left, values, right):
    """The values, the matrix that they make with the vectors, and that those are orthonormal."""
    count = values.shape[-1]
    product = left[..., :count] * values[..., None, :] @ right[..., :count, :]
    return values, product, _adjoint(left) @ left, right @ _adjoint(right)


def _eig(input, args, keywords, result):
    values, vectors = result
    residue = input @ vectors - vectors * values[..., None, :]
    return _eigvals(input, args, keywords, values), residue, np.linalg.norm(vectors, axis=-2)


def _eigvals(input, args, keywords, values):
    """They come in any order, and each of these projections sorts without near-ties mattering."""
    return [np.zeros_like(values), *(np.sort((values * turn).real) for turn in (1, 1j, 0.6 + 0.8j))]


SETTLED = {
    "sort": _choice(0),
    "argsort": _choice(0),
    "topk": _topk,
    "kthvalue": _choice(1),
    "mode": _choice(0),
    "median": _median,
    "nanmedian": _median,
    "svd": lambda input, args, keywords, usv: _factors(usv[0], usv[1], _adjoint(usv[2])),
    "linalg.svd": lambda input, args, keywords, usv: _factors(*usv),
    "linalg.eigh": lambda input, args, keywords, wv: _factors(wv[1], wv[0], _adjoint(wv[1])),
    "linalg.eig": _eig,
    "linalg.eigvals": _eigvals,
}
