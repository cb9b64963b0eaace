"""Quantiles, histograms, covariances, differences and reductions over segments.

The common reductions, such as `mean` and `var`, are in `tensors/reductions.py`.
"""
