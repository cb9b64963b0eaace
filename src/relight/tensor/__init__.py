"""`Tensor`, dtypes and promotion, and the primitives that every operator is written in."""
