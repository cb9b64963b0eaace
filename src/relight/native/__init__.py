"""The native engine: records a call as a plan, and runs the plan as one native call.

Start at `dispatch`, which decides how each call runs, and then `plan`, which has three stages:
`recording` turns a call into a `trace` of tensor work, `planning` turns that into steps, and
`kernels` compiles and runs them. Loops over numbers take another way, through `scalar`.
`explanation` and `profiling` report on all this to users.
"""
