"""What the passes and the recorder must know about an operator, and its schema does not say."""

import enum


class Trait(enum.Flag):
    """Given to `@operator` as `traits`. Most operators have none.

    An overload's aliases, in-place form and `out=` form inherit its traits, except that a form
    which writes may always raise.
    """

    NONE = 0

    # Effects, for `passes/effects.py`.
    # It cannot fail, so a call whose result is unused can be dropped.
    NEVER_RAISES = enum.auto()
    # It raises and does nothing else.
    ONLY_RAISES = enum.auto()
    # It gives nothing, and does nothing but raise if its arguments fail a check.
    ONLY_CHECKS = enum.auto()
    # In training it writes its `running_` arguments, although its schema does not say so.
    TRACKS_STATISTICS = enum.auto()
    # It prints or warns, and does nothing else.
    OUTPUT = enum.auto()
    # It draws random numbers or seeds them. A `Generator` or `dropout` argument implies this.
    RANDOM = enum.auto()
    # Its answer depends on a setting that is no argument. Having no arguments implies this.
    READS_MODE = enum.auto()
    SETS_MODE = enum.auto()
    # It passes objects on without calling their methods, as `append` does and `sort` does not.
    ONLY_MOVES = enum.auto()
    # The passes may assume nothing about it: it runs other code, depends on how its tensors were
    # made, as gradients do, or writes an argument that its schema does not mark.
    OPAQUE = enum.auto()

    # Sharing of memory, for `passes/aliasing.py`.
    # Its tensor may be any argument or a view of one, even if its schema promises a new tensor.
    MAY_ALIAS = enum.auto()
    # The list or dict that it returns is new. Without this, that may be one of its arguments.
    NEW_CONTAINER = enum.auto()
    # It can tell a value from an equal copy.
    ASKS_IDENTITY = enum.auto()

    # What differs from call to call, for `passes/outlining`.
    # Its result is no tensor, and depends on a tensor's values. `CONVERTS` implies this.
    READS_VALUES = enum.auto()
    # The sizes of its result may depend on a tensor's values.
    SIZES_FROM_DATA = enum.auto()
    # It gives its first argument other sizes or strides in place.
    RESHAPES = enum.auto()

    # Where it takes symbolic sizes while a plan is recorded. An `aten::` operator on tensors needs
    # no trait to take them for its `int` and `int[]` arguments. Elsewhere, a size is pinned.
    SIZES_ANYWHERE = enum.auto()
    # Anywhere, if its first argument is a list or a tuple, whose items it only moves or compares.
    SIZES_IN_SEQUENCE = enum.auto()
    # In the dict that is its first argument, whose values it does not look at.
    SIZES_IN_DICT = enum.auto()
    # In the index that is its second argument, and nowhere else.
    SIZES_IN_INDEX = enum.auto()

    # For operators on numbers, while a plan is recorded.
    # Called with symbolic ints, or with symbolic floats, its function gives a formula of them.
    INT_FORMULA = enum.auto()
    FLOAT_FORMULA = enum.auto()
    FORMULA = INT_FORMULA | FLOAT_FORMULA
    # It gives its one argument, or the one element of that tensor, as its result's kind of number.
    CONVERTS = enum.auto()
