"""Compiled libraries, called from C, beside libtorch from C++. Start at `timing`."""
