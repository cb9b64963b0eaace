"""The marks that `torch.autograd.profiler.record_function` leaves in a model. They do nothing."""

from relight.ops.registry.table import register
from relight.tensor.dtypes import UINT8
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import full
from relight.values.capsules import PACKED_CLASSES, PackedClass

_RECORD = PackedClass("profiler::_RecordFunction", object)
PACKED_CLASSES[_RECORD.name] = _RECORD
_ONLY_RECORD = _RECORD.wrap(object())

register(
    f"profiler::_record_function_enter_new(str name, str? args=None) -> {_RECORD}",
    lambda name, args: _ONLY_RECORD,
)
register(f"profiler::_record_function_exit._RecordFunction({_RECORD} record) -> ()", lambda _: None)
# Older archives hold the record in a tensor.
register(
    "profiler::_record_function_enter(str name, str? args=None) -> Tensor",
    lambda name, args: full(Form(UINT8, (0,)), 0),
)
register("profiler::_record_function_exit(Tensor handle) -> ()", lambda _: None)
