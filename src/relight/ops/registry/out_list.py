"""PyTorch's `out=` forms. Written by tools/list_out_forms.py."""

# The overloads that have one, by its own overload name and the names of its outputs. In that
# name, `*` stands for the plain overload's. An output is `argument:result` where both are named.
FORMS = {
    "*_out hist:hist bin_edges:bin_edges": ("histogram.bin_ct histogram.bins_tensor "),
    "*_out mantissa:mantissa exponent:exponent": ("frexp.Tensor "),
    "*_out out": (
        "add.Scalar addmm.dtype all.dims any.dims argsort.stable baddbmm.dtype "
        "bartlett_window.periodic bernoulli.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor "
        "bitwise_and.Tensor bitwise_left_shift.Scalar_Tensor bitwise_left_shift.Tensor "
        "bitwise_left_shift.Tensor_Scalar bitwise_or.Scalar bitwise_or.Scalar_Tensor "
        "bitwise_or.Tensor bitwise_right_shift.Scalar_Tensor bitwise_right_shift.Tensor "
        "bitwise_right_shift.Tensor_Scalar bitwise_xor.Scalar bitwise_xor.Scalar_Tensor "
        "bitwise_xor.Tensor blackman_window.periodic bmm.dtype bucketize.Scalar bucketize.Tensor "
        "clamp.Tensor clamp_max.Tensor clamp_min.Tensor clip.Tensor copysign.Scalar "
        "count_nonzero.dim_IntList dequantize.self div.Scalar div.Scalar_mode eq.Scalar eq.Tensor "
        "eye.m fill.Scalar fill.Tensor float_power.Scalar float_power.Tensor_Scalar "
        "float_power.Tensor_Tensor floor_divide.Scalar fmod.Scalar fmod.Tensor ge.Scalar "
        "ge.Tensor greater.Scalar greater.Tensor greater_equal.Scalar greater_equal.Tensor "
        "gt.Scalar gt.Tensor hamming_window.periodic hamming_window.periodic_alpha "
        "hamming_window.periodic_alpha_beta hann_window.periodic index.Tensor "
        "index_fill.int_Scalar index_fill.int_Tensor isin.Scalar_Tensor isin.Tensor_Scalar "
        "isin.Tensor_Tensor kaiser_window.beta kaiser_window.periodic le.Scalar le.Tensor "
        "lerp.Scalar lerp.Tensor less.Scalar less.Tensor less_equal.Scalar less_equal.Tensor "
        "linalg_cond.p_str linalg_matrix_norm.str_ord linalg_matrix_rank.atol_rtol_float "
        "linalg_matrix_rank.atol_rtol_tensor linalg_norm.ord_str linalg_pinv.atol_rtol_float "
        "linalg_pinv.atol_rtol_tensor linspace.Scalar_Tensor linspace.Tensor_Scalar "
        "linspace.Tensor_Tensor log_softmax.int logspace.Scalar_Tensor logspace.Tensor_Scalar "
        "logspace.Tensor_Tensor lt.Scalar lt.Tensor masked_fill.Scalar masked_fill.Tensor "
        "mm.dtype mul.Scalar nanquantile.scalar native_norm.ScalarOpt_dim_dtype ne.Scalar "
        "ne.Tensor norm.Scalar norm.ScalarOpt_dtype normal.Tensor_Tensor normal.Tensor_float "
        "normal.float_Tensor normal.float_float not_equal.Scalar not_equal.Tensor "
        "nuclear_norm.dim pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor quantile.scalar "
        "quantize_per_tensor.tensor_qparams rand.generator rand_like.generator randint.generator "
        "randint.low randint.low_generator randint_like.Tensor randint_like.Tensor_generator "
        "randint_like.generator randint_like.low_dtype randint_like.low_generator_dtype "
        "randn.generator randn_like.generator random.from random.to randperm.generator "
        "remainder.Scalar remainder.Scalar_Tensor remainder.Tensor repeat_interleave.Tensor "
        "round.decimals rsub.Scalar rsub.Tensor scatter.reduce scatter.src scatter.value "
        "scatter.value_reduce scatter_reduce.two searchsorted.Scalar searchsorted.Tensor "
        "select_copy.int set.source_Storage set.source_Storage_storage_offset set.source_Tensor "
        "slice_copy.Tensor softmax.int sparse_coo_tensor.size "
        "special_chebyshev_polynomial_t.n_scalar special_chebyshev_polynomial_t.x_scalar "
        "special_chebyshev_polynomial_u.n_scalar special_chebyshev_polynomial_u.x_scalar "
        "special_chebyshev_polynomial_v.n_scalar special_chebyshev_polynomial_v.x_scalar "
        "special_chebyshev_polynomial_w.n_scalar special_chebyshev_polynomial_w.x_scalar "
        "special_hermite_polynomial_h.n_scalar special_hermite_polynomial_h.x_scalar "
        "special_hermite_polynomial_he.n_scalar special_hermite_polynomial_he.x_scalar "
        "special_laguerre_polynomial_l.n_scalar special_laguerre_polynomial_l.x_scalar "
        "special_legendre_polynomial_p.n_scalar special_legendre_polynomial_p.x_scalar "
        "special_shifted_chebyshev_polynomial_t.n_scalar "
        "special_shifted_chebyshev_polynomial_t.x_scalar "
        "special_shifted_chebyshev_polynomial_u.n_scalar "
        "special_shifted_chebyshev_polynomial_u.x_scalar "
        "special_shifted_chebyshev_polynomial_v.n_scalar "
        "special_shifted_chebyshev_polynomial_v.x_scalar "
        "special_shifted_chebyshev_polynomial_w.n_scalar "
        "special_shifted_chebyshev_polynomial_w.x_scalar special_xlog1py.other_scalar "
        "special_xlog1py.self_scalar special_xlogy.other_scalar special_xlogy.self_scalar "
        "special_zeta.other_scalar special_zeta.self_scalar squeeze_copy.dim squeeze_copy.dims "
        "std.correction sub.Scalar transpose_copy.int upsample_bilinear2d.vec "
        "upsample_nearest2d.vec var.correction view_copy.dtype where.self "
    ),
    "*_out out0 out1": ("std_mean.correction var_mean.correction "),
    "IntList_out out": ("sum.dim_IntList "),
    "L L:L info:info": ("linalg_cholesky_ex "),
    "OutScalar_Other out": ("xlogy.Scalar_Other "),
    "OutScalar_Self out": ("xlogy.Scalar_Self "),
    "OutTensor out": ("xlogy.Tensor "),
    "Q Q:Q R:R": ("qr "),
    "U U:U S:S V:V": ("svd "),
    "U U:U S:S Vh:Vh": ("linalg_svd "),
    "X X:solution M:cloned_coefficient": ("triangular_solve "),
    "a a:a tau:tau": ("geqrf "),
    "all_out out": ("all any "),
    "dim_max max:values max_values:indices": ("max.dim "),
    "dim_min min:values min_indices:indices": ("min.dim "),
    "dim_values values:values indices:indices": ("median.dim nanmedian.dim "),
    "dtype_out out": ("mean norm.ScalarOpt_dim_dtype "),
    "eigvals eigvals:eigenvalues eigvecs:eigenvectors": ("linalg_eigh "),
    "int_out out": ("prod.dim_int "),
    "inverse inverse:inverse info:info": ("linalg_inv_ex "),
    "out LD:LD pivots:pivots": ("linalg_ldl_factor "),
    "out LD:LD pivots:pivots info:info": ("linalg_ldl_factor_ex "),
    "out LU:LU pivots:pivots": ("linalg_lu_factor "),
    "out LU:LU pivots:pivots info:info": ("linalg_lu_factor_ex "),
    "out P:P L:L U:U": ("linalg_lu lu_unpack "),
    "out Q:Q R:R": ("linalg_qr "),
    "out eigenvalues:eigenvalues eigenvectors:eigenvectors": ("linalg_eig "),
    "out min:min max:max": ("aminmax "),
    "out out": (
        "abs absolute acos acosh adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
        "add.Tensor addbmm addcdiv addcmul addmm addmv addr affine_grid_generator alias_copy "
        "all.dim amax amin angle any.dim arange arccos arccosh arcsin arcsinh arctan arctan2 "
        "arctanh argmax argmin as_strided_copy as_strided_scatter asin asinh atan atan2 atanh "
        "avg_pool1d avg_pool2d avg_pool3d baddbmm bartlett_window batch_norm_elemt bernoulli "
        "binary_cross_entropy binary_cross_entropy_with_logits bincount binomial bitwise_not "
        "blackman_window block_diag bmm cat cauchy ccol_indices_copy ceil celu chain_matmul "
        "channel_shuffle cholesky cholesky_inverse cholesky_solve clamp clamp_max clamp_min clip "
        "clone col2im col_indices_copy column_stack complex concat concatenate conj_physical "
        "constant_pad_nd conv_depthwise3d conv_tbc convolution convolution_overrideable copy "
        "copy_sparse_to_sparse copysign.Tensor cos cosh count_nonzero cross crow_indices_copy "
        "cudnn_affine_grid_generator cudnn_convolution cudnn_convolution_add_relu "
        "cudnn_convolution_relu cudnn_convolution_transpose cudnn_grid_sampler cumprod cumsum "
        "deg2rad detach_copy diag diag_embed diagonal_copy diagonal_scatter diff digamma dist "
        "div.Tensor divide.Tensor dot dstack elu embedding embedding_renorm empty.memory_format "
        "empty_like empty_permuted empty_quantized empty_strided erf erfc erfinv exp exp2 "
        "expand_copy expm1 exponential eye fft_fft fft_fft2 fft_fftfreq fft_fftn fft_hfft "
        "fft_hfft2 fft_hfftn fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_ihfft2 fft_ihfftn "
        "fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftfreq fft_rfftn fix flip floor "
        "floor_divide fmax fmin frac frobenius_norm.dim from_file full full_like gather gcd gelu "
        "geometric ger glu glu_jvp grid_sampler_2d grid_sampler_3d hamming_window hann_window "
        "hardshrink hardsigmoid hardswish hardtanh hash_tensor heaviside histc hspmm hstack "
        "huber_loss hypot i0 igamma igammac im2col index_add index_copy index_put index_reduce "
        "index_select indices_copy inner int_repr inverse isinf isnan isneginf isposinf "
        "kaiser_window kron lcm ldexp.Tensor leaky_relu lgamma lift lift_fresh_copy "
        "linalg_cholesky linalg_cond linalg_cross linalg_det linalg_eigvals linalg_eigvalsh "
        "linalg_householder_product linalg_inv linalg_ldl_solve linalg_lu_solve linalg_matmul "
        "linalg_matrix_exp linalg_matrix_norm linalg_matrix_power linalg_matrix_rank "
        "linalg_multi_dot linalg_norm linalg_pinv linalg_solve linalg_solve_triangular "
        "linalg_svdvals linalg_tensorinv linalg_tensorsolve linalg_vecdot linalg_vector_norm "
        "linear linspace log log10 log1p log2 log_normal log_sigmoid logaddexp logaddexp2 "
        "logcumsumexp logical_and logical_not logical_or logical_xor logit logspace logsumexp "
        "lu_solve masked_scatter masked_select matmul matrix_power max.other max_unpool2d "
        "max_unpool3d maximum mean.dim median min.other minimum miopen_convolution "
        "miopen_convolution_transpose miopen_depthwise_convolution mish "
        "mkldnn_adaptive_avg_pool2d mkldnn_convolution mkldnn_linear mkldnn_max_pool2d "
        "mkldnn_max_pool3d mkldnn_reorder_conv2d_weight mkldnn_reorder_conv3d_weight mm mse_loss "
        "msort mul.Tensor multi_margin_loss multilabel_margin_loss multinomial multiply.Tensor mv "
        "mvlgamma nan_to_num nanmean nanmedian nanquantile nansum narrow_copy native_norm neg "
        "negative new_empty new_empty_strided new_full new_ones new_zeros nextafter nll_loss "
        "nll_loss2d nonzero nonzero_static norm.ScalarOpt_dim nuclear_norm ones ones_like orgqr "
        "ormqr outer permute_copy pixel_shuffle pixel_unshuffle poisson polar polygamma prod put "
        "q_per_channel_scales q_per_channel_zero_points quantile quantize_per_channel "
        "quantize_per_tensor quantize_per_tensor_dynamic quantized_batch_norm "
        "quantized_max_pool1d quantized_max_pool2d quantized_max_pool3d rad2deg rand rand_like "
        "randint randint_like randn randn_like random randperm range.step reciprocal "
        "reflection_pad1d reflection_pad2d reflection_pad3d relu renorm repeat replication_pad1d "
        "replication_pad2d replication_pad3d resize resize_as resize_as_sparse roll rot90 round "
        "row_indices_copy row_stack rrelu_with_noise rsqrt scalar_tensor scatter_add "
        "segment_reduce select_scatter set sgn sigmoid sign signbit silu sin sinc sinh "
        "slice_scatter slow_conv3d slow_conv_dilated2d slow_conv_dilated3d slow_conv_transpose2d "
        "slow_conv_transpose3d smooth_l1_loss soft_margin_loss softplus softshrink sparse_mask "
        "sparse_resize sparse_resize_and_clear sparse_sampled_addmm special_airy_ai "
        "special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 "
        "special_chebyshev_polynomial_t special_chebyshev_polynomial_u "
        "special_chebyshev_polynomial_v special_chebyshev_polynomial_w special_digamma "
        "special_entr special_erf special_erfc special_erfcx special_erfinv special_exp2 "
        "special_expit special_expm1 special_gammainc special_gammaincc special_gammaln "
        "special_hermite_polynomial_h special_hermite_polynomial_he special_i0 special_i0e "
        "special_i1 special_i1e special_laguerre_polynomial_l special_legendre_polynomial_p "
        "special_log1p special_log_ndtr special_logit special_logsumexp "
        "special_modified_bessel_i0 special_modified_bessel_i1 special_modified_bessel_k0 "
        "special_modified_bessel_k1 special_multigammaln special_ndtr special_ndtri "
        "special_polygamma special_psi special_round special_scaled_modified_bessel_k0 "
        "special_scaled_modified_bessel_k1 special_shifted_chebyshev_polynomial_t "
        "special_shifted_chebyshev_polynomial_u special_shifted_chebyshev_polynomial_v "
        "special_shifted_chebyshev_polynomial_w special_sinc special_spherical_bessel_j0 "
        "special_xlog1py special_xlogy special_zeta sqrt square squeeze_copy sspaddmm stack "
        "std.dim sub.Tensor subtract.Tensor sum t_copy take take_along_dim tan tanh tensordot "
        "thnn_conv2d threshold to_mkldnn to_padded_tensor trace tril tril_indices triu "
        "triu_indices true_divide.Tensor trunc unfold_copy uniform unsqueeze_copy "
        "upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d "
        "upsample_nearest2d upsample_nearest3d upsample_trilinear3d values_copy var.dim vdot "
        "view_as_complex_copy view_as_real_copy view_copy vstack zero zeros zeros_like "
    ),
    "out out indices": (
        "adaptive_max_pool2d adaptive_max_pool3d max_pool2d_with_indices max_pool3d_with_indices "
    ),
    "out out save_mean save_invstd": ("native_batch_norm "),
    "out out0 out1": (
        "batch_norm_gather_stats batch_norm_gather_stats_with_counts batch_norm_stats "
        "batch_norm_update_stats fake_quantize_per_channel_affine_cachemask "
        "fake_quantize_per_tensor_affine_cachemask miopen_ctc_loss native_dropout "
    ),
    "out out0 out1 out2": (
        "miopen_batch_norm native_group_norm native_layer_norm unique_consecutive unique_dim "
        "unique_dim_consecutive "
    ),
    "out out0 out1 out2 out3": ("cudnn_batch_norm mkldnn_rnn_layer "),
    "out out0 out1 out2 out3 out4": ("miopen_rnn "),
    "out result:result info:info": ("linalg_solve_ex "),
    "out sign:sign logabsdet:logabsdet": ("linalg_slogdet slogdet "),
    "out solution:solution residuals:residuals rank:rank singular_values:singular_values": (
        "linalg_lstsq "
    ),
    "out values:values indices:indices": ("cummax cummin "),
    "out_ out": ("range "),
    "out_mode out": ("div.Tensor_mode divide.Tensor_mode "),
    "out_rcond_tensor out": ("linalg_pinv.rcond_tensor "),
    "out_tol_tensor out": ("linalg_matrix_rank.tol_tensor "),
    "output output": ("slow_conv3d_forward "),
    "output output buffer": ("log_sigmoid_forward "),
    "output output indices": ("fractional_max_pool2d fractional_max_pool3d "),
    "output output is_target": ("multilabel_margin_loss_forward "),
    "output output total_weight": ("nll_loss2d_forward nll_loss_forward "),
    "start_out out": ("arange.start_step "),
    "unary_out out": ("max min "),
    "values values:values indices:indices": ("kthvalue mode sort topk "),
    "values_stable values:values indices:indices": ("sort.stable "),
}

# These cast their result to the dtype of `out`.
CASTING = (
    "_chunk_cat acos acosh add addcdiv addcmul addr angle arccos arccosh arcsin arcsinh "
    "arctan arctan2 arctanh asin asinh atan atan2 atanh bernoulli bitwise_and "
    "bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor cat cholesky "
    "cholesky_inverse cholesky_solve clamp clamp_max clamp_min clip column_stack concat "
    "concatenate copysign cos cosh deg2rad digamma div divide dstack eq erf erfc erfinv exp "
    "exp2 expm1 fft_fft fft_fft2 fft_fftn fft_hfft fft_hfft2 fft_hfftn fft_ifft2 fft_ifftn "
    "fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn float_power floor_divide "
    "fmax fmin fmod gcd ge ger greater greater_equal gt hstack hypot i0 igamma igammac kron "
    "lcm ldexp le less less_equal lgamma linalg_cond linalg_eigvals "
    "linalg_householder_product linalg_matrix_rank linalg_pinv linalg_tensorinv "
    "linalg_tensorsolve log log10 log1p log2 log_softmax logaddexp logaddexp2 logical_and "
    "logical_not logical_or logical_xor logit lt max maximum min minimum mul multiply "
    "mvlgamma ne nextafter nn_functional_log_softmax nn_functional_normalize "
    "nn_functional_sigmoid nn_functional_softmax nn_functional_tanh not_equal orgqr outer "
    "polygamma pow rad2deg reciprocal remainder row_stack rsqrt sigmoid sin sinc sinh softmax "
    "special_airy_ai special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 "
    "special_chebyshev_polynomial_t special_chebyshev_polynomial_u "
    "special_chebyshev_polynomial_v special_chebyshev_polynomial_w special_digamma "
    "special_entr special_erf special_erfc special_erfcx special_erfinv special_exp2 "
    "special_expit special_expm1 special_gammainc special_gammaincc special_gammaln "
    "special_hermite_polynomial_h special_hermite_polynomial_he special_i0 special_i0e "
    "special_i1 special_i1e special_laguerre_polynomial_l special_legendre_polynomial_p "
    "special_log1p special_log_ndtr special_log_softmax special_logit "
    "special_modified_bessel_i0 special_modified_bessel_i1 special_modified_bessel_k0 "
    "special_modified_bessel_k1 special_multigammaln special_ndtr special_ndtri "
    "special_polygamma special_psi special_scaled_modified_bessel_k0 "
    "special_scaled_modified_bessel_k1 special_shifted_chebyshev_polynomial_t "
    "special_shifted_chebyshev_polynomial_u special_shifted_chebyshev_polynomial_v "
    "special_shifted_chebyshev_polynomial_w special_sinc special_softmax "
    "special_spherical_bessel_j0 special_xlog1py special_xlogy special_zeta sqrt square stack "
    "sub subtract tan tanh true_divide vstack xlogy "
)
