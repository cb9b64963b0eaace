"""The operators that host code runs by calling a routine. Start at `table`."""
