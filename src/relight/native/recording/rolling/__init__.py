"""Records the body of a long loop once, for all its trips."""
