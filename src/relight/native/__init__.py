"""The native engine: records a call as a plan, and runs the plan as one native call."""
