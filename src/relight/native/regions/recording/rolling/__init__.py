"""Records the body of a long loop once, for all its trips.

Start at `recorder`, which unrolls a loop or makes an `attempt` at its `body`. `loop_exit` makes
the loop's node, whose kinds are in `regions.repetition`.
"""
