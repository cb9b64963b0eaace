"""Archives that need operators or classes which nobody has registered."""

import copy

import numpy as np
import pytest
from support.archives.old_formats import Instance, assembled
from support.engines import ENGINES, load

import relight

LAYERS = """class Inner(Module):
  __parameters__ = []
  table : __torch__.torch.classes.text.Vocabulary
  def forward(self, x: Tensor) -> Tensor:
    return ops.text.look_up(self.table, __torch__.layers.helper(x))
  def size(self) -> int:
    return (self.table).size()
  def doubled(self, x: Tensor) -> Tensor:
    return torch.mul(x, 2)
  def uncalled(self, x: Tensor) -> Tensor:
    return ops.text.elsewhere(x)
class Restored(Module):
  __parameters__ = []
  weight : Tensor
  def __getstate__(self) -> int:
    return 1
  def __setstate__(self, state: int) -> None:
    self.weight = ops.text.build(ops.text.parse(state))
    return None
  def forward(self, x: Tensor) -> Tensor:
    return torch.add(x, self.weight)
def helper(x: Tensor) -> Tensor:
  _0 = __torch__.torch.classes.text.Stemmer.__new__(__torch__.torch.classes.text.Stemmer)
  return torch.not_in_pytorch(__torch__.layers.helper(x))
def overloaded(x: Tensor) -> Tensor:
  return torch.relu(x, "twice")
"""
INNER = Instance("layers.Inner", {"table": Instance("torch.classes.text.Vocabulary", ("a", 1))})
ONES = np.ones(2)


def model(body, engine, **attributes):
    return load(assembled(body, code={"layers": LAYERS}, inner=INNER, **attributes), engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_one_error_lists_all_that_a_method_and_its_callees_need(engine):
    body = (
        "y = ops.audio.first(x)\n"
        'inner = getattr(self, "inner")\n'
        "return ops.audio.first((inner).forward(__torch__.layers.overloaded(y), ))"
    )
    module = model(body, engine)
    for call in (module, module, module.warmup):
        with pytest.raises(NotImplementedError) as caught:
            call(ONES)
        message = str(caught.value)
        assert message.startswith("relight does not support the operator `audio::first`")
        for part in (
            '`@relight.custom_op("audio::first")`',
            '`@relight.custom_op("text::look_up")`',
            '`@relight.custom_class("text::Vocabulary")`',
            '`@relight.custom_class("text::Stemmer")`',
            "the operator `aten::not_in_pytorch`\n",
            "the call `aten::relu(Tensor, str)`\n",
        ):
            assert message.count(part) == 1
        assert "elsewhere" not in message


@pytest.mark.parametrize("engine", ENGINES)
def test_an_instance_of_a_missing_class_is_a_placeholder(engine):
    module = model("return (self.inner).doubled(x, )", engine)
    module.warmup(ONES)
    for each in (module, copy.deepcopy(module), relight.freeze(module)):
        assert each(ONES).tolist() == [2, 2]
    for use in (module.inner.size, lambda: module.inner.table):
        with pytest.raises(NotImplementedError, match=r"the custom class `text\.Vocabulary`"):
            use()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_module_that_cannot_be_restored_is_a_placeholder(engine):
    module = model(
        "return (self.restored).forward(x, )", engine, restored=Instance("layers.Restored", 1)
    )
    assert module.inner.doubled(ONES).tolist() == [2, 2]
    for use in (lambda: module(ONES), lambda: module.restored):
        with pytest.raises(NotImplementedError, match=r"`Restored`.*text::parse.*text::build"):
            use()
