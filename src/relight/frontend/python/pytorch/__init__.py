"""Tensors as eager PyTorch offers them: functions, methods, indexing, gradients and autocast.

Start at `tensors`. `overloads` matches a call against an operator's schemas.
"""
