"""Finds, ahead of time, every variant that the calls of a library may need.

In a process, a plan is recorded when a call misses. A library cannot do that, so this package runs
the program on *forms*, which say what is fixed about a value and what is free. For host programs
that is abstract interpretation, with forms as the domain. For regions it is concolic execution.

Start at `forms`, and then `methods`, which follows a module's state from call to call. `sites`
covers one function: by the plans that `exploration` finds, or by a host program that `walking`
follows down to its regions. `paths` records one plan, and `conditions` finds sizes for another.

Nothing here can make a wrong answer. Each variant has its guards, so a case that is overlooked
is a miss, which a library reports as an error.
"""
