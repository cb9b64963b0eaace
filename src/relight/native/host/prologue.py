"""The start of a call, which guards what the code has assumed from the sampled arguments.

A guard is added when the code first needs it. One that fails gives `MISS`, and nothing has changed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relight.native.host.emitter import (
    CELL,
    Emitter,
    Handler,
    Trouble,
    load_cell,
    read,
    store_cells,
)
from relight.native.host.values import Boxed, NoNativeCodeError
from relight.native.host.views import View, get_dim
from relight.native.kernels.abi import NATIVE_DTYPES
from relight.native.llvm.builder import I8, I64, PTR, Section, Val
from relight.native.routines.language import Pointer, emit_call, field_address, routine
from relight.native.runtime import sites
from relight.native.runtime import values as blocks
from relight.native.runtime.context import Context, Setting, Status, Variant
from relight.native.runtime.values import Cell, Tag
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType, default_float
from relight.types.structural import Type
from relight.values.objects import Object

# An argument's position, or below 0 a constant's; and then a slot or an index for each
# object or tuple on the way.
Path = tuple[int, ...]


def _parts(sample: Any) -> Sequence[Any]:
    return sample.slots if isinstance(sample, Object) else sample if type(sample) is tuple else ()


def _follow(samples: tuple[Any, ...], path: Path) -> Any:
    value: Any = samples
    for step in path:
        value = parts[step] if step < len(parts := _parts(value)) else ()
    return value


def _form(sample: Any) -> tuple[DType, int] | None:
    is_native = type(sample) is Tensor and sample.dtype in NATIVE_DTYPES
    return (sample.dtype, sample.ndim) if is_native else None


@routine(inline=True)
def _fetch_constant(context: Context, variant: Variant, index: int, result: Pointer[Cell]) -> int:
    result[0] = variant.constants[index]
    if result[0].tag != Tag.UNFETCHED:
        return Status.DONE
    return context.fetch_constant(context, variant, index, result)


class Origin:
    """How a value is reached from the arguments, and what it was in the sampled call."""

    def __init__(self, sample: Any, path: Path, owner: Origin | None = None) -> None:
        self.sample, self.path, self.owner = sample, path, owner
        self.form = _form(sample)

    def part(self, step: int) -> Origin | None:
        parts = _parts(self.sample)
        return Origin(parts[step], (*self.path, step), self) if step < len(parts) else None


class Assumptions:
    """The guards, as Python can check them. It holds no sample."""

    def __init__(self) -> None:
        self.constants: list[Any] = []
        self.is_none: dict[Path, bool] = {}
        self.forms: dict[Path, tuple[DType, int]] = {}
        self.written: set[Path] = set()
        self.default_dtypes: set[DType] = set()

    def hold_for(self, samples: tuple[Any, ...]) -> bool:
        samples = (*samples, *self.constants)
        return (
            all((_follow(samples, path) is None) == want for path, want in self.is_none.items())
            and all(_form(_follow(samples, path)) == form for path, form in self.forms.items())
            and all(dtype is default_float() for dtype in self.default_dtypes)
        )

    def prepare_writes(self, samples: tuple[Any, ...]) -> None:
        """A weight is not writable for native code until plans have heard that it will change."""
        samples = (*samples, *self.constants)
        for path in self.written:
            if (storage := _follow(samples, path).storage).data.flags.writeable:
                storage.prepare_write()


class Prologue:
    """Its `emitter` is the outermost function's, and nothing else has been emitted there yet."""

    def __init__(self, emitter: Emitter, arguments: Val, specialises: bool) -> None:
        self.specialises = specialises
        self.emitter, self._function = emitter, emitter.function
        self.assumptions = Assumptions()
        (self.missed,) = self._function.labels(1)
        self._handler: Handler = {Trouble.WRONG_TYPE: self.missed}
        self._section = self._function.section()
        self._arguments = arguments
        self._cells: dict[Path, Boxed] = {}
        self._views: dict[Path, View] = {}
        # By the name of a view's `home`: its path, and its storage.
        self._homes: dict[str, tuple[Path, Val]] = {}
        self._fetched: dict[int, tuple[int, Origin | None]] = {}
        self._rechecks: list[tuple[Section, str]] = []
        # What is read here must not be assigned later.
        self.slots_read: set[tuple[Type, int]] = set()

    @contextmanager
    def emitting(self) -> Iterator[None]:
        self.emitter.handlers.append(self._handler)
        with self._function.within(self._section):
            yield
        self.emitter.handlers.pop()

    def _hold(self, boxed: Boxed) -> int:
        self.emitter.pool.held.append(boxed)
        return len(self.emitter.pool.held) - 1

    def fetch(self, constant: Any, type_: Type) -> tuple[int, Origin | None]:
        """The place of a constant among what is held, and its origin."""
        emitter = self.emitter
        position = emitter.pool.constant(constant, type_)
        if position not in self._fetched:
            with self.emitting():
                args = emitter.context, emitter.variant, position, (cell := self._function.slot(16))
                status = emit_call(self._function, _fetch_constant, *args)
                emitter.refuse_if(status.equals(Status.MISS))
                emitter.leave_if(status.equals(Status.RAISED), Trouble.RAISED)
                boxed = load_cell(cell)
            self.assumptions.constants.insert(0, constant)
            origin = Origin(constant, (-len(self.assumptions.constants),))
            self._cells[origin.path] = boxed
            self._fetched[position] = self._hold(boxed), origin if self.specialises else None
        return self._fetched[position]

    def argument(self, position: int) -> Boxed:
        with self.emitting():
            return load_cell(self._arguments.at(CELL, position))

    def _cell(self, origin: Origin) -> Boxed:
        if origin.path not in self._cells:
            is_argument = origin.owner is None
            found = self.argument(*origin.path) if is_argument else self._part(origin)
            self._cells[origin.path] = found
        return self._cells[origin.path]

    def _part(self, origin: Origin) -> Boxed:
        assert origin.owner
        emitter, owner, step = self.emitter, self._cell(origin.owner), origin.path[-1]
        is_object = isinstance(origin.owner.sample, Object)
        tag, struct = (Tag.OBJECT, blocks.Object) if is_object else (Tag.TUPLE, blocks.Tuple)
        with self.emitting():
            emitter.refuse_if(owner.lacks_tag(tag))
            emitter.refuse_if(read(owner.address, struct, "length") < step + 1)
            if not is_object:
                return load_cell(field_address(owner.address, struct, "items").at(CELL, step))
            self.slots_read.add((origin.owner.sample.type, step))
            place = emitter.context, owner.address, step
            return Boxed(*emitter.call(sites.get_slot, *place, trouble=Trouble.RAISED))

    def is_none(self, origin: Origin) -> bool:
        if origin.path not in self.assumptions.is_none:
            cell = self._cell(origin)
            with self.emitting():
                self.emitter.refuse_if(cell.has_tag(Tag.NONE).differs(origin.sample is None))
        return self.assumptions.is_none.setdefault(origin.path, origin.sample is None)

    def view(self, origin: Origin) -> View:
        if not origin.form:
            raise NoNativeCodeError
        if origin.path not in self._views:
            self.assumptions.forms[origin.path] = origin.form
            self._views[origin.path] = self._guarded_view(origin, *origin.form)
        return self._views[origin.path]

    def _guarded_view(self, origin: Origin, dtype: DType, rank: int) -> View:
        emitter, cell = self.emitter, self._cell(origin)
        with self.emitting():
            emitter.refuse_if(cell.lacks_tag(Tag.TENSOR))
            home = cell.address
            found_dtype, found_rank = (read(home, blocks.Tensor, n) for n in ("dtype", "rank"))
            emitter.refuse_if(found_dtype.differs(dtype.code) | found_rank.differs(rank))
            data, storage = (read(home, blocks.Tensor, name, PTR) for name in ("data", "storage"))
            self._hold(cell)
            self._hold(Boxed(Tag.STORAGE, storage.cast("ptrtoint", "i64")))
            self._homes[home.ref] = origin.path, storage
            return View(dtype, home, data, [emitter.call(get_dim, home, d) for d in range(rank)])

    def prepare_write(self, view: View) -> None:
        path, storage = self._homes[view.home.ref]
        if path not in self.assumptions.written:
            self.assumptions.written.add(path)
            with self.emitting():
                self.emitter.refuse_if(read(storage, blocks.Storage, "is_writable", I8).equals(0))
        self.emitter.mark_changed(storage, blocks.Storage)

    def recheck_storages(self) -> None:
        """Comes after Python has run, since that could have moved a storage's elements."""
        self._rechecks.append((self._function.section(), self.emitter.label(Trouble.WRONG_TYPE)))

    def _extents(self) -> list[Val]:
        storages = (storage for _, storage in self._homes.values())
        return [read(each, blocks.Storage, name) for each in storages for name in ("data", "size")]

    def finish(self) -> str | None:
        """Gives the label to which it jumps if fetching raises."""
        emitter, function, held = self.emitter, self._function, self.emitter.pool.held
        emitter.declarations.append(f"{emitter.held.ref} = alloca [{len(held)} x {CELL}]")
        with self.emitting():
            for dtype in self.assumptions.default_dtypes:
                setting = read(emitter.context, Context, "setting", PTR)
                which = function.word(Setting.DEFAULT_DTYPE)
                found = function.call(I64, setting, emitter.context, which)
                emitter.refuse_if(found.differs(dtype.code))
            if held:
                store_cells(emitter.held, held)
                emitter.enter_frame(emitter.held, len(held))
            extents = self._extents() if self._rechecks else []
        for section, label in self._rechecks:
            with function.within(section):
                for before, now in zip(extents, self._extents()):
                    function.jump_if(now.differs(before), label)
        return self._handler.get(Trouble.RAISED)
