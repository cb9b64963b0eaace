"""Lets Python's own `repr`, `format` and comparisons see run-time values as source means them."""

from __future__ import annotations

from typing import Any

from relight.errors import unsupported
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.primitive import forbid_tracing
from relight.tensor.primitives import pointwise
from relight.tensor.python_text import python_text
from relight.types.python import ItemsType, KeysType, ValuesType
from relight.values.comparison import compare_tensors
from relight.values.instances import Instance
from relight.values.objects import Device

_VIEWS = (KeysType.python_class, ValuesType.python_class, ItemsType.python_class)


class Record(tuple[Any, ...]):
    """The base of the classes of named tuples. Like `tuple`, each is made from an iterable."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return self[self._fields.index(name)]

    def __repr__(self) -> str:
        name = type(self).__name__
        fields = [f"{field}={value!r}" for field, value in zip(self._fields, self)]
        if name.startswith("torch.return_types."):
            return name + "(\n" + ",\n".join(fields) + ")"
        return f"{name}({', '.join(fields)})"


class _Text:
    def __init__(self, text: str, source: str = "") -> None:
        self._text = text
        self._source = source or text

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self._source


class _ShownTensor:
    def __init__(self, tensor: Tensor) -> None:
        # A plan would be held to the very values of this call.
        forbid_tracing("it turns a tensor into text")
        self._tensor = tensor

    def __repr__(self) -> str:
        return python_text(self._tensor.array, self._tensor.dtype)

    def __format__(self, spec: str) -> str:
        if self._tensor.ndim:
            return super().__format__(spec)
        return format(self._number(), spec)

    def _number(self) -> Any:
        if self._tensor.numel != 1:
            raise ValueError("only one element tensors can be converted to Python scalars")
        return self._tensor.dtype.wrap(self._tensor.array.item())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())


class _ShownInstance:
    """Its one attribute has a mangled name, to leave the others to the instance."""

    def __init__(self, instance: Instance) -> None:
        self.__instance = instance

    def __repr__(self) -> str:
        instance, class_ = self.__instance, self.__instance.type.original
        if instance.type.defines("__repr__"):
            return str(instance.special(("__repr__", None)))
        return f"<{class_.__module__}.{class_.__qualname__} object at {id(instance):#x}>"

    def __str__(self) -> str:
        has_own = self.__instance.type.defines("__str__")
        return str(self.__instance.special(("__str__", None))) if has_own else repr(self)

    def __format__(self, spec: str) -> str:
        if self.__instance.type.defines("__format__"):
            return str(self.__instance.special(("__format__", None), spec))
        return super().__format__(spec)

    def __getattr__(self, name: str) -> Any:
        """For fields such as `{0.name}`."""
        instance = self.__instance
        forbid_tracing("it formats an object's attribute")
        if name in instance.type.slots:
            return shown(instance[name])
        if hasattr(instance.type.original, name):
            raise unsupported(f"the format field `.{name}`, which is no instance attribute")
        raise AttributeError(f"'{instance.type.short_name}' object has no attribute '{name}'")


class _ShownInOrder:
    """A set or a view, whose order would not survive being built again."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __repr__(self) -> str:
        name, items = type(self._value).__name__, repr(shown(list(self._value)))
        if isinstance(self._value, _VIEWS):
            return f"{name}({items})"
        if not self._value:
            return f"{name}()"
        return f"{{{items[1:-1]}}}" if name == "set" else f"{name}({{{items[1:-1]}}})"


def shown(value: Any) -> Any:
    """A stand-in that has the text that `value` has in Python."""
    match value:
        case tuple() | list():
            return type(value)(map(shown, value))
        case dict():
            return type(value)((shown(key), shown(item)) for key, item in value.items())
        case Tensor():
            return _ShownTensor(value)
        case Instance():
            return _ShownInstance(value)
        case DType():
            return _Text(f"torch.{value}")
        case Device(type=kind, index=index):
            place = "" if index is None else f", index={index}"
            return _Text(str(value), f"device(type={kind!r}{place})")
    return _ShownInOrder(value) if isinstance(value, (set, frozenset, *_VIEWS)) else value


class _ComparedTensor:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def _compare(self, primitive: pointwise.Pointwise, other: object) -> Any:
        if isinstance(other, _ComparedTensor):
            return compare_tensors(primitive, self._tensor, other._tensor)
        is_number = isinstance(other, (int, float))
        return compare_tensors(primitive, self._tensor, other) if is_number else NotImplemented

    def __eq__(self, other: object) -> Any:
        return self._compare(pointwise.equal, other)

    def __lt__(self, other: object) -> Any:
        return self._compare(pointwise.less, other)

    def __le__(self, other: object) -> Any:
        return self._compare(pointwise.less_equal, other)

    def __gt__(self, other: object) -> Any:
        return self._compare(pointwise.greater, other)

    def __ge__(self, other: object) -> Any:
        return self._compare(pointwise.greater_equal, other)


def compared(*values: Any) -> Any:
    """Stand-ins whose tensors compare by their elements, and keep their identities."""
    tensors: dict[Tensor, _ComparedTensor] = {}

    def stand_in(value: Any) -> Any:
        match value:
            case Tensor():
                forbid_tracing("it compares containers of tensors, which first goes by identity")
                return tensors.setdefault(value, _ComparedTensor(value))
            case tuple() | list():
                return type(value)(map(stand_in, value))
            case dict():
                return type(value)((key, stand_in(item)) for key, item in value.items())
        is_view = type(value) is ValuesType.python_class
        return list(map(stand_in, value)) if is_view else value

    return stand_in(values)
