"""What autocast on a CPU does to the arguments of each operator.

PyTorch has two policies. Eager code follows the dispatcher's. An archive's block follows that of
TorchScript, which is close to the one for CUDA: there, even `a + b` is float32.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Block, Node, Value
from relight.ops.registry.matching import operator_of
from relight.tensor.dtypes import FLOAT16
from relight.types.structural import BOOL, INT, TENSOR, ListType, Type, optional
from relight.values.conformance import type_of

Cast = Callable[[Value], Value]


class CastBuilder:
    """Writes nodes in front of an operator that is under autocast to `dtype`, if `enabled`."""

    def __init__(self, node: Node, enabled: Value, dtype: Value) -> None:
        assert node.block
        self.node, self.enabled, self.dtype = node, enabled, dtype
        self._block = node.block

    def append(self, new: Node) -> Node:
        new.span, new.inlined = self.node.span, self.node.inlined
        return self._block.append(new)

    def value(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        return self.append(Node.constant(given, type_of(given))).output

    def op(self, name: str, result: Type, *args: Any) -> Value:
        node = self.append(Node(f"aten::{name}", [*map(self.value, args)], [result]))
        operator_of(node)
        return node.output

    def _fill(self, block: Block, build: Callable[[], list[Value]]) -> None:
        outer, self._block = self._block, block
        for result in build():
            block.add_return(result)
        self._block = outer

    def choose(self, condition: Value, build: Callable[[], Value], otherwise: Value) -> Value:
        if condition.is_constant:
            return build() if condition.constant else otherwise
        branch = self.append(Node(kinds.IF, [condition], [otherwise.type]))
        self._fill(branch.add_block(), lambda: [build()])
        branch.add_block().add_return(otherwise)
        return branch.output

    def only_if(self, condition: Value) -> CastBuilder:
        self.enabled = self.op("__and__", BOOL, self.enabled, condition)
        return self

    def refuse(self, what: str) -> None:
        def fail() -> Value:
            self.append(Node(kinds.UNSUPPORTED)).attributes.set("message", Kind.STRING, what)
            return self.enabled

        self.choose(self.enabled, fail, self.enabled)

    def to_full(self, tensor: Value) -> Value:
        return self.op("_autocast_to_full_precision", TENSOR, tensor, False, True)

    def to_reduced(self, tensor: Value) -> Value:
        """Of float32 alone."""
        flags = False, True, FLOAT16.code, self.dtype
        return self.op("_autocast_to_reduced_precision", TENSOR, tensor, *flags)

    def to_lower(self, tensor: Value) -> Value:
        """Of the other half type too."""
        return self.to_reduced(self.to_full(tensor))

    def cast_inputs(self, cast: Cast, in_lists: bool = True) -> None:
        for position, value in enumerate(self.node.inputs):
            if value.type in (TENSOR, optional(TENSOR)) or (
                in_lists and value.type == ListType(TENSOR)
            ):
                new = self.choose(self.enabled, lambda v=value: self._each(cast, v), value)  # type: ignore[misc]
                self.node.replace_input(position, new)

    def _each(self, cast: Cast, value: Value) -> Value:
        if value.type is TENSOR:
            return cast(value)
        if not isinstance(value.type, ListType):
            is_present = self.op("__isnot__", BOOL, value, self.value(None))
            narrowed = Node(kinds.CAST, [value], [TENSOR])
            return self.choose(is_present, lambda: cast(self.append(narrowed).output), value)
        result = self.append(Node(kinds.LIST_CONSTRUCT, (), [value.type])).output
        always = self.value(True)
        body = self.append(Node(kinds.LOOP, [self.op("len", INT, value), always])).add_block()

        def add_item() -> list[Value]:
            item = self.op("__getitem__", TENSOR, value, body.add_parameter(INT))
            self.op("append", value.type, result, cast(item))
            return [always]

        self._fill(body, add_item)
        return result


# It may give a value to take the place of the operator's result.
Rule = Callable[[CastBuilder], Value | None]


class Policy(NamedTuple):
    name: str
    rules: Mapping[str, Rule]
    # Whether the mode belongs to the thread, and so reaches tasks and `get_autocast_dtype`.
    is_ambient: bool


def _table(rules: Mapping[Rule, str]) -> dict[str, Rule]:
    return {f"aten::{name}": rule for rule, names in rules.items() for name in names.split()}


def _lower(builder: CastBuilder) -> None:
    builder.cast_inputs(builder.to_lower)


def _full(builder: CastBuilder) -> None:
    builder.cast_inputs(builder.to_full)


# PyTorch has no rule for the operators below, but builds them from others that have one.


def _lower_result(builder: CastBuilder) -> Value:
    """For an operator that ends in a matrix product."""
    result = builder.append(builder.node.copy({})).output
    return builder.choose(builder.enabled, lambda: builder.to_lower(result), result)


def _matrix_power(builder: CastBuilder) -> Value:
    square = builder.op("mul", INT, builder.node.inputs[1], builder.node.inputs[1])
    return _lower_result(builder.only_if(builder.op("gt", BOOL, square, 1)))


def _einsum(builder: CastBuilder) -> None:
    """Only a sum over an index that two operands share is a matrix product."""
    if not (equation := builder.node.inputs[0]).is_constant:
        return builder.refuse("`einsum` under autocast, with an equation that is not a constant")
    operands, _, kept = equation.constant.partition("->")
    terms = operands.split(",")
    summed = {index for index in operands if index.isalpha() and index not in kept}
    if any(sum(index in term for term in terms) > 1 for index in summed):
        _lower(builder)


def _tensordot(builder: CastBuilder) -> None:
    """It is a matrix product unless the result is one number."""
    left, right, *dims = builder.node.inputs
    ranks = [builder.op("dim", INT, each) for each in (left, right)]
    if dims:
        summed = builder.op("len", INT, dims[0])
    else:
        summed = builder.value(1)
        builder.only_if(builder.op("gt", BOOL, builder.op("mul", INT, *ranks), 0))
    kept = builder.op("sub", INT, builder.op("add", INT, *ranks), builder.op("mul", INT, summed, 2))
    _lower(builder.only_if(builder.op("gt", BOOL, kept, 0)))


def _pad(builder: CastBuilder) -> None:
    _, widths, mode, _ = builder.node.inputs
    is_flat = builder.op("lt", BOOL, builder.op("len", INT, widths), 6)
    reflects = builder.op("__and__", BOOL, builder.op("eq", BOOL, mode, "reflect"), is_flat)
    _full(
        builder.only_if(
            builder.op("__or__", BOOL, reflects, builder.op("eq", BOOL, mode, "replicate"))
        )
    )


def _like_state(builder: CastBuilder) -> None:
    """The gates are mixed with the state, and so a float32 state makes a float32 result."""
    is_packed = builder.node.schema is not None and builder.node.schema.overload == "data"
    state = builder.node.inputs[2 if is_packed else 1]
    if isinstance(state.type, ListType):
        state = builder.op("__getitem__", TENSOR, state, 1)
    dtype = builder.op("result_type", INT, state, state)
    flags = False, True, FLOAT16.code, dtype
    builder.cast_inputs(
        lambda x: builder.op("_autocast_to_reduced_precision", TENSOR, builder.to_full(x), *flags)
    )


def _lstm(builder: CastBuilder) -> None:
    """oneDNN, which casts the state too, does not take packed sequences."""
    is_packed = builder.node.schema is not None and builder.node.schema.overload == "data"
    (_like_state if is_packed else _lower)(builder)


def _index_copy(builder: CastBuilder) -> None:
    target, *_, source = builder.node.inputs
    builder.only_if(
        builder.op("ne", BOOL, *(builder.op("result_type", INT, x, x) for x in (target, source)))
    )
    _full(builder)


_CONVOLUTIONS = "conv1d conv2d conv3d conv_tbc conv_transpose1d"
_PRODUCTS = "addbmm addmm baddbmm bmm linear matmul mm prelu rnn_relu_cell rnn_tanh_cell"
_LOSSES = """
    binary_cross_entropy_with_logits cosine_embedding_loss hinge_embedding_loss kl_div l1_loss
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d
    smooth_l1_loss soft_margin_loss triplet_margin_loss
"""

EAGER = Policy(
    "autocast",
    _table(
        {
            _lower: f"""
                {_CONVOLUTIONS} conv_transpose2d conv_transpose3d {_PRODUCTS} linalg_matmul
                chain_matmul linalg_multi_dot linalg_vecdot rnn_relu rnn_tanh
                scaled_dot_product_attention _native_multi_head_attention
                _transformer_encoder_layer_fwd
            """,
            _full: f"""
                {_LOSSES} binary_cross_entropy cross_entropy_loss ctc_loss huber_loss nll_loss_nd
                poisson_nll_loss
                adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d fractional_max_pool2d
                fractional_max_pool3d max_pool3d max_unpool2d max_unpool3d
                grid_sampler grid_sampler_2d grid_sampler_3d reflection_pad1d reflection_pad2d
                replication_pad1d replication_pad2d replication_pad3d
                fft_fft fft_fft2 fft_fftn fft_hfft fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_irfft
                fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn stft polar view_as_complex
                cholesky cholesky_inverse cholesky_solve geqrf inverse lu_solve orgqr ormqr pinverse
                qr svd triangular_solve _lu_with_info linalg_cholesky linalg_cholesky_ex linalg_cond
                linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh linalg_householder_product
                linalg_inv linalg_inv_ex linalg_lstsq linalg_matrix_rank linalg_qr linalg_solve
                linalg_svd linalg_svdvals linalg_tensorinv linalg_tensorsolve
                cdist fake_quantize_per_tensor_affine nanquantile prod quantile trace
            """,
            _lower_result: "corrcoef cov linalg_pinv",
            _matrix_power: "linalg_matrix_power matrix_power",
            _einsum: "einsum",
            _tensordot: "inner tensordot",
            _pad: "pad",
            _like_state: "gru gru_cell lstm_cell",
            _lstm: "lstm",
            _index_copy: "index_copy",
        }
    ),
    is_ambient=True,
)

TORCHSCRIPT = Policy(
    "script_autocast",
    _table(
        {
            (lambda builder: builder.cast_inputs(builder.to_reduced, in_lists=False)): f"""
                {_CONVOLUTIONS} _convolution convolution {_PRODUCTS} addmv addr mv
                gru_cell lstm_cell
            """,
            (lambda builder: builder.cast_inputs(builder.to_full, in_lists=False)): f"""
                {_LOSSES} add sub mul div addcdiv addcmul atan2 bilinear cross dot equal index_put
                tensordot acos asin cosh erfinv exp expm1 log log10 log1p log2 pow reciprocal rsqrt
                sinh tan gelu softplus log_softmax logsumexp cumprod cumsum prod sum
                group_norm layer_norm native_layer_norm frobenius_norm nuclear_norm renorm
                cdist cosine_similarity dist pdist
            """,
            (
                lambda builder: builder.refuse(
                    "`binary_cross_entropy` under autocast, nor does PyTorch"
                )
            ): ("binary_cross_entropy"),
        }
    ),
    is_ambient=False,
)
