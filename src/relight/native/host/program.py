"""Makes a host program of a function: first its LLVM IR, and then an `Executable`."""

from __future__ import annotations

from typing import Any

from relight.ir import kinds
from relight.ir.function import Function as GraphFunction
from relight.ir.graph import Graph, Node
from relight.native.executable import Executable
from relight.native.host.cells import UNSET
from relight.native.host.compiler import Compiler
from relight.native.host.emitter import Emitter, Pool, read, store_cells, write
from relight.native.host.flat_lists import EscapeError, FlatLists
from relight.native.host.liveness import Liveness
from relight.native.host.long_lists import ListsRead
from relight.native.host.operations import partner_of
from relight.native.host.prologue import Origin, Prologue
from relight.native.host.steps import Activation, NoHostProgramError, Program
from relight.native.host.trials import Trials, may_try
from relight.native.host.values import of_constant
from relight.native.host.views import SpecialisationError
from relight.native.llvm import jit
from relight.native.llvm.builder import I64, PTR, Function, Val, module_text
from relight.native.llvm.jobs import Job
from relight.native.llvm.linker import Effort
from relight.native.llvm.target import host
from relight.native.runtime.context import Context, Status
from relight.tensor.dtypes import watching_default
from relight.types.schema import Schema
from relight.types.structural import is_ordinary

__all__ = ["Draft", "NoHostProgramError", "draft", "has_native_code"]

_CONTROL = (kinds.CONSTANT, kinds.UNINITIALIZED, kinds.IF, kinds.LOOP, kinds.WITH, kinds.TRY)


def _begin(
    function: GraphFunction,
    flat: FlatLists,
    specialises: bool,
    needs_no_site: bool = False,
    stands_alone: bool = False,
) -> tuple[Emitter, Program, Compiler]:
    native = Function("host_program", I64, [PTR] * 4)
    emitter = Emitter(native, Pool(function, flat), held=Val(native, PTR, "%held"))
    prologue = Prologue(emitter, native.parameters[2], specialises)
    program = Program(prologue, needs_no_site, stands_alone)
    return emitter, program, Compiler(emitter, program, is_outermost=True)


class Draft:
    """The LLVM IR of a variant's `run`. It holds none of the samples."""

    def __init__(
        self,
        function: GraphFunction,
        samples: tuple[Any, ...],
        flat: FlatLists,
        specialises: bool,
        needs_no_site: bool,
        stands_alone: bool,
    ) -> None:
        emitter, program, compiler = _begin(
            function, flat, specialises, needs_no_site, stands_alone
        )
        prologue, steps, native = program.prologue, compiler.steps, emitter.function
        with prologue.emitting():
            caller = read(emitter.context, Context, "frame", PTR)
            args = []
            for position, parameter in enumerate(function.graph.parameters):
                given = prologue.argument(position)
                given.origin = Origin(samples[position], (position,)) if specialises else None
                args.append(steps.cells.conform(given, parameter.type, UNSET))
        with watching_default() as prologue.assumptions.default_dtypes:
            results = compiler.body(function, args)
        if results is not None:
            store_cells(native.parameters[3], [steps.cells.box_result(results[0])])
            emitter.hand_back_fuel()
            write(emitter.context, Context, "frame", caller)
            native.return_(native.word(Status.DONE))
        if steps.elements:
            steps.elements.check_copies()
        if prologue.slots_read & program.slots_assigned:
            raise SpecialisationError
        self._end(emitter, prologue, caller)
        self.native = native
        self.pool = emitter.pool
        self._code: jit.Code | None = None
        types = [parameter.type for parameter in function.graph.parameters]
        self._reads_state = bool(emitter.pool.held or program.outside) or not all(
            map(is_ordinary, types)
        )
        taken = {part for type_ in types for part in type_.walk()}
        self._may_write = bool(program.written if self._reads_state else program.written & taken)
        self.assumptions = prologue.assumptions
        self.lists = ListsRead(
            samples, types, program.slots_read, emitter.pool.constants, bool(emitter.pool.changed)
        )
        self.has_loop = program.has_loop
        is_plain = not self._reads_state and program.kinds.isdisjoint((kinds.TRY, kinds.ISINSTANCE))
        if is_plain and self.lists and may_try(function):
            self.lists.trials = Trials(function)
        # The nodes that always go to a site, other than on the way to an exception or from one.
        self.outside = program.outside
        self.without_code = program.without_code
        # The graph that was compiled for the function, and for each that it has inlined.
        self.graphs = {each: graph for each, (graph, _) in program.graphs.items()}

    @staticmethod
    def _end(emitter: Emitter, prologue: Prologue, caller: Val) -> None:
        native = emitter.function
        for label in filter(None, (prologue.finish(), emitter.close_handler(list))):
            with emitter.aside(label):
                write(emitter.context, Context, "frame", caller)
                native.return_(native.word(Status.RAISED))
        with emitter.aside(prologue.missed):
            native.return_(native.word(Status.MISS))
        emitter.pool.define_flags(native)
        emitter.finish()

    def fits(self, samples: tuple[Any, ...]) -> bool:
        """Whether their tensors are like those that it is specialised for."""
        return self.assumptions.hold_for(samples)

    def text(self) -> str:
        return module_text(self.native)

    def request(self, *others: jit.Code) -> Job:
        """The job of loading its code, and any other."""
        return jit.request((), host(), *others, self._compiled())

    def _compiled(self) -> jit.Code:
        if self._code is None:
            self._code = jit.Code([self.native], effort=Effort.FULL)
        return self._code

    def executable(self) -> Executable:
        """It waits for LLVM."""
        return Executable(
            run=self._compiled().load()[0],
            constants=self.pool.constants,
            constant_types=self.pool.constant_types,
            callees=self.pool.callees,
            reads_state=self._reads_state,
            writes_state=self._reads_state and self._may_write,
            writes_arguments=self._may_write,
            sees_marks=bool(self.outside),
        )


def draft(
    function: GraphFunction,
    samples: tuple[Any, ...] | None,
    needs_no_site: bool = False,
    stands_alone: bool = False,
) -> Draft:
    """It needs no LLVM. With `samples`, work on single tensor elements is done in registers.

    With `needs_no_site`, it gives up at the first node that would be `outside`. With
    `stands_alone`, it puts the messages of the program's errors together itself.
    """
    if any(node.kind == kinds.YIELD for node in function.graph.walk()):
        raise NoHostProgramError
    flat, specialises = FlatLists(), samples is not None
    while True:
        try:
            return Draft(function, samples or (), flat, specialises, needs_no_site, stands_alone)
        except EscapeError as escape:
            flat.give_up(escape.element)
        except SpecialisationError:
            if not specialises:
                raise
            specialises = False


def has_native_code(node: Node) -> bool:
    """Whether host code runs the node by itself in the usual case, whatever its tensors are."""
    if node.kind in (*_CONTROL, kinds.KEEP):
        return True
    if node.kind in kinds.CALLS:
        return False
    earlier = (value.definer for value in node.inputs if isinstance(value.definer, Node))
    pairs = [(first, second) for first in (node, *earlier) if (second := partner_of(first))]
    return any(_compiles(nodes) for nodes in ([node], *(each for each in pairs if node in each)))


def _compiles(nodes: Any) -> bool:
    nameless = GraphFunction("", lambda: Schema("", (), ()), lambda _: Graph(), lambda *_: None)
    _, program, compiler = _begin(nameless, FlatLists(is_enabled=False), specialises=False)
    compiler.steps.activations.append(Activation(nameless, (), Liveness(Graph())))
    for value in (value for node in nodes for value in node.inputs):
        given = (
            of_constant(value.constant, value.type)
            if value.is_constant
            else program.prologue.argument(0)
        )
        compiler.steps.define([value], [given])
    return compiler.steps.native(*nodes) is not None
