"""Matrix products, `einsum`, and the factorizations, solvers and norms of `torch.linalg`.

Start with `matrix_products`, which has `matmul` and `linear`. `matrices` has the checks that the
rarer families share. The numerical work of those is in `tensor/matrices`.
"""
