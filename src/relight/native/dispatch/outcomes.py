"""What a dispatcher asks of compiling, and what it gets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from relight.errors import Frame
from relight.native.executable import Executable

if TYPE_CHECKING:
    from relight.native.host.program import Draft
    from relight.native.regions.plan import Plan
    from relight.passes.outlining.outline import Region


class Options(NamedTuple):
    """What the function's earlier attempts, and its place in the program, leave open."""

    may_be_host: bool
    may_be_region: bool
    may_outline: bool
    # Whether its plans keep missing, so that another is the last resort.
    prefers_outline: bool


class Compiled(NamedTuple):
    """A region has a `plan`. A host program has a `draft`, and if it was outlined, `regions`."""

    executable: Executable
    plan: Plan | None = None
    draft: Draft | None = None
    regions: Sequence[Region] | None = None
    # Whether it was made because the plans keep missing.
    supersedes: bool = False


class Refusal(NamedTuple):
    reason: str
    frame: Frame | None = None
    # Whether the sample itself seems to raise, in any engine.
    call_fails: bool = False
    # Whether the cause is a fault of relight's or of the system's, which a draft would not show.
    is_fault: bool = False
