"""Says how many plans to drop when their arenas and constants take too much memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from relight.native.regions.planning.table import Table


def count_to_evict(plans: Sequence[Table], most_bytes: int) -> int:
    """How many of the first plans must go, so that the rest take `most_bytes` or two plans' worth.

    A constant counts once, and not at all if every plan has it, since dropping some frees nothing.
    """
    holders = Counter(address for plan in plans for address in plan.constants)
    own = [
        {address: size for address, size in plan.constants.items() if holders[address] < len(plans)}
        for plan in plans
    ]
    sizes = [plan.arena_bytes + sum(each.values()) for plan, each in zip(plans, own)]
    room, arenas, kept = max(most_bytes, 2 * max(sizes, default=0)), 0, dict[int, int]()
    for position in reversed(range(len(plans))):
        arenas += plans[position].arena_bytes
        kept |= own[position]
        if arenas + sum(kept.values()) > room:
            return position + 1
    return 0
