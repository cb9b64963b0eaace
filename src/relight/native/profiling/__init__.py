"""Says where the time of a call goes, step by step or line by line.

Start at `measuring`. `ticks` times the steps of a plan, `lines` times the Python engine, and
`report` prints the result.
"""
