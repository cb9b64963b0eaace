"""What a caller of saved code meets under another name or type than in Python."""

from __future__ import annotations

from collections.abc import Iterator

from relight.archive.writing.lowering.forms import Forms, keeps_values
from relight.archive.writing.lowering.protected import HOOK_IS_SKIPPED
from relight.archive.writing.lowering.survey import callee_of
from relight.archive.writing.names import parameter_names
from relight.archive.writing.problems import UnsavableError, at
from relight.errors import an
from relight.ir.function import Function
from relight.types.nominal import ClassType, EnumType
from relight.types.python import NESTED, StaticType
from relight.types.structural import NEVER, NamedTupleType, Type


def saved_methods(class_: ClassType) -> dict[str, Function]:
    """If calling the module does what an archive's hooks cannot, that becomes its `forward`."""
    methods = {name: each for name, each in class_.methods.items() if isinstance(each, Function)}
    if isinstance(class_.call_with_hooks, Function) and renames_forward(class_):
        if "forward" in methods:
            methods[saved_name(class_, "forward")] = methods["forward"]
        methods["forward"] = class_.call_with_hooks
    return methods


def renames_forward(class_: ClassType) -> bool:
    return bool(class_.call_with_hooks) and not (class_.forward_pre_hooks or class_.forward_hooks)


def saved_name(class_: ClassType, method: str) -> str:
    if method != "forward" or not renames_forward(class_):
        return method
    return free_name(class_, "plain_forward")


def free_name(class_: ClassType, wanted: str) -> str:
    while any(wanted in names for names in (class_.slots, class_.methods, class_.constants)):
        wanted += "_"
    return wanted


def boundary_warnings(class_: ClassType, forms: Forms) -> Iterator[str]:
    """Of the arguments and results that a caller will meet in another form than in Python."""
    if isinstance(whole := class_.call_with_hooks, Function) and not renames_forward(class_):
        if any("always_call" in node.attributes for node in whole.graph.walk()):
            yield at(None, HOOK_IS_SKIPPED)
    methods = saved_methods(class_)
    called = {callee_of(node) for each in methods.values() for node in each.graph.walk()}
    for name, method in methods.items():
        if method in called and name != "forward":
            continue
        spans = [node.span for node in method.graph.walk() if node.span]
        place = spans[-1] if spans else None
        for formal, saved in zip(method.schema.arguments[1:], parameter_names(method.schema)[1:]):
            if saved != formal.name:
                yield at(place, f"the argument `{formal.name}` of `{name}` is saved as `{saved}`")
        for formal in (*method.schema.arguments[1:], *method.schema.returns):
            role = f"`{formal.name}`" if formal.name else "the result"
            for part in formal.type.walk():
                if problem := _problem(part):
                    error = UnsavableError(problem)
                    error.span = place
                    raise error
                if _looks_different(part, forms.type(part)):
                    message = f"in {role} of `{name}`, {an(part)} becomes {an(forms.type(part))}"
                    yield at(place, message)


def _problem(type_: Type) -> str | None:
    if isinstance(type_, StaticType) and isinstance(type_.value, str):
        return "returning `torch.__version__` without `str(...)`"
    return "a result of `tolist` that has no annotation" if type_ is NESTED else None


def _looks_different(type_: Type, form: Type) -> bool:
    if isinstance(type_, EnumType) and isinstance(form, EnumType):
        return not keeps_values(type_, form)
    is_alike = isinstance(type_, NamedTupleType) or type_ is NEVER
    return not is_alike and (type(form) is not type(type_) or bool(type_.python_class))
