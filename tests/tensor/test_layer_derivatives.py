"""The layers have no derivatives of their own: these come from the primitives they are made of."""

import pytest
from support.against_torch import check_twice
from support.values import floats

CALLS = [
    "aten.max_pool2d(x.round() + (x - x.detach()), [3, 3], [2, 2], [1, 1])",
    "aten.max_pool1d((x.round() + (x - x.detach())).flatten(2), [9], [4])",
    "aten.adaptive_max_pool2d(x, [3, 2])[0]",
    "aten.avg_pool2d(x, [3, 2], [2, 1], [1, 0], True, False)",
    "aten.adaptive_avg_pool2d(x, [2, 3])",
    "aten.upsample_nearest2d(x, None, [2.0, 1.5])",
    "aten.upsample_bicubic2d(x, [7, 3], False, None)",
    "aten.conv_transpose2d(x, x[:, :, :3, :3].transpose(0, 1), None, [2, 2], [1, 0])",
    "aten.grid_sampler(x, x[:, :, :, :2], 0, 2, False)",
    "aten.instance_norm(x, None, None, None, None, True, 0.1, 0.1, False)",
    "aten.group_norm(x, 1)",
    "aten.scaled_dot_product_attention(x, x.cos(), x, None, 0.0, True)",
    "aten.im2col(x, [2, 3], [1, 1], [1, 0], [1, 2])",
]


@pytest.mark.parametrize("call", CALLS)
def test_gradient(call):
    source = f"""def f(input):
  previous = torch.is_grad_enabled()
  aten.set_grad_enabled(True)
  x = input.detach().requires_grad_(True)
  gradient = torch.autograd.grad([({call}).sin().sum()], [x])[0]
  aten.set_grad_enabled(previous)
  return gradient"""
    check_twice(source, lambda: (floats(2, 3, 5, 6),))
