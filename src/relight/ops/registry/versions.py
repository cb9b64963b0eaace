"""Which operators had another meaning in older archive formats. `legacy` has those meanings."""

# The format version from which each has today's meaning.
_CHANGED_AT = {
    "aten::div": 4,
    "aten::div_": 4,
    "aten::full": 5,
    "aten::linspace": 8,
    "aten::logspace": 9,
    # These took complex numbers as real pairs, and were removed with no new version.
    **dict.fromkeys(("aten::fft", "aten::ifft", "aten::rfft", "aten::irfft"), 6),
    # Only PyTorch's first releases emit this, but such code may be re-saved in a later format.
    "aten::list_with_default": 11,
    # These were removed during version 10.
    **dict.fromkeys(
        ("aten::symeig", "aten::solve", "aten::matrix_rank", "aten::frobenius_norm"), 11
    ),
}


def names_for(name: str, format_version: int) -> list[str]:
    """The operators that `name` may mean in an archive, in order of preference."""
    if name == "prim::shape":  # An early spelling of `x.shape`.
        return ["aten::size"]
    is_old = format_version < _CHANGED_AT.get(name, 0)
    return [name.replace("aten::", "legacy::"), name] if is_old else [name]
