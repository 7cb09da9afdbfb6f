"""Sample arguments for the Triton functions that vLLM and SGLang call, by each function's name.

A kernel's signature depends on its arguments' types and on AITER's tuning for their sizes, so the
function that launches it is called. No kernel runs, so the tensors' values do not matter.
"""

import math
from typing import Any

import torch

M, N, K = 64, 2112, 7168  # a batch of decoding tokens in a projection of DeepSeek-V3
HEADS, KV_HEADS, WIDTH, PAGE, PAGES = 32, 8, 128, 16, 64
Arguments = dict[str, Any]


def _tensor(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    return torch.empty(shape, dtype=dtype)


def _floats(*shape: int) -> Any:
    return _tensor(*shape, dtype=torch.float32)


def _bytes(*shape: int) -> Any:
    return _tensor(*shape, dtype=torch.uint8)


def _indices(*shape: int, dtype: Any = torch.int32) -> Any:
    return torch.zeros(shape, dtype=dtype)


def for_arch(arch: str) -> dict[str, Arguments]:
    """Return the keyword arguments for each function that has a sample on this arch."""
    fp8 = torch.float8_e4m3fnuz if arch == "gfx942" else torch.float8_e4m3fn
    samples = _gemms(fp8) | _norms(fp8) | _attention(fp8) | _rotations()
    return samples | (_four_bit(fp8) if arch == "gfx950" else {})


def _gemms(fp8: Any) -> dict[str, Arguments]:
    plain = {"x": _tensor(M, K), "w": _tensor(N, K)}
    narrow = {"x": _tensor(M, K, dtype=fp8), "w": _tensor(N, K, dtype=fp8)}
    blocks = {"x_scale": _floats(M, K // 128), "w_scale": _floats(math.ceil(N / 128), K // 128)}
    return {
        "gemm_a16w16": plain,
        "gemm_a16w16_atomic": plain | {"dtype": torch.float32},
        "gemm_a8w8": narrow | {"x_scale": _floats(M, 1), "w_scale": _floats(1, N)},
        "gemm_a8w8_blockscale": narrow | blocks,
        "batched_gemm_bf16": {"XQ": _tensor(16, M, 128), "WQ": _tensor(16, 512, 128)},
        "batched_gemm_a8w8_a_per_token_group_prequant_w_per_batched_tensor_quant": {
            "X": _tensor(16, M, 128),
            "WQ": _tensor(16, 512, 128, dtype=fp8),
            "w_scale": _floats(1),
            "transpose_bm": True,
        },
        "routing": {"logits": _tensor(M, 128), "n_expts_act": 4},
    }


def _norms(fp8: Any) -> dict[str, Arguments]:
    x, weight = _tensor(M, K), _tensor(K)
    norm = {"input": x, "weight": weight, "epsilon": 1e-6}
    fused = {"inp1": x, "inp1_weight": weight, "inp1_epsilon": 1e-6, "dtype_quant": fp8, "res1": x}
    groups = {"group_size": 128, "dtype_quant": fp8}
    return {
        "rms_norm": norm,
        "rmsnorm2d_fwd_with_add": norm | {"out": x, "residual_in": x, "residual_out": x},
        "fused_add_rmsnorm_pad": {"x": x, "weight": weight, "epsilon": 1e-6, "res": x},
        "fused_rms_fp8_group_quant": fused,
        "fused_rms_fp8_per_tensor_static_quant": fused | {"inp1_scale": _floats(1)},
        "fused_flatten_fp8_group_quant": {"x": _tensor(M, HEADS, WIDTH), **groups},
        "act_mul_and_fp8_group_quant": {"x": x, "activation": "silu", **groups},
        "downcast_to_static_fp8": {"x": x, "scale": _floats(1)},
        "dynamic_mxfp4_quant": {"x": x},
    }


def _attention(fp8: Any) -> dict[str, Arguments]:
    q, kv = _tensor(M, HEADS, WIDTH), _tensor(M, KV_HEADS, WIDTH)
    cache = _tensor(PAGES, PAGE, KV_HEADS, WIDTH)
    bounds = torch.tensor([0, M], dtype=torch.int32)
    shared = {"q": q, "cu_seqlens_q": bounds, "max_seqlen_q": M, "max_seqlen_k": M, "causal": True}
    return {
        "flash_attn_varlen_func": shared | {"k": kv, "v": kv, "cu_seqlens_k": bounds},
        "unified_attention": {
            **shared,
            "k": cache,
            "v": cache,
            "out": q,
            "block_table": _indices(1, PAGES),
            "seqused_k": bounds[1:],
            "softmax_scale": WIDTH**-0.5,
            "window_size": (-1, -1),
            "softcap": 0.0,
            "q_descale": None,
            "k_descale": None,
            "v_descale": None,
        },
        "fp8_mqa_logits": {
            "Q": _tensor(M, 64, WIDTH, dtype=fp8),
            "KV": _tensor(M, WIDTH, dtype=fp8),
            "kv_scales": _floats(M),
            "weights": _floats(M, 64),
            "cu_starts": _indices(M),
            "cu_ends": _indices(M),
        },
    }


def _rotations() -> dict[str, Arguments]:
    q, kv = _tensor(M, HEADS, WIDTH), _tensor(M, KV_HEADS, WIDTH)
    cache, places = _tensor(PAGES, PAGE, KV_HEADS, WIDTH), _indices(M, dtype=torch.int64)
    angles = {"cos": _tensor(4096, WIDTH // 2), "sin": _tensor(4096, WIDTH // 2)}
    rope = {"x": q, "y": kv, "positions": places, "rotate_style": 0, **angles}
    rope |= {"reuse_freqs_front_part": True, "nope_first": False}
    cached = {"slot_mapping": places, "pos": places, "k_scale": _floats(1), "is_neox": True}
    return {
        "rope_cached_thd_positions_2c_fwd": rope,
        "rope_cached_thd_positions_2c_fwd_inplace": rope,
        "fused_qk_rope_reshape_and_cache": {
            "q": q,
            "k": kv,
            "v": kv,
            "key_cache": cache,
            "value_cache": cache,
            "v_scale": _floats(1),
            "flash_layout": True,
            **cached,
            **angles,
        },
        "fused_qk_rope_cat_and_cache_mla": {
            "q_nope": _tensor(M, 16, 512),
            "q_pe": _tensor(M, 16, WIDTH),
            "k_nope": _tensor(M, 1, 512),
            "k_pe": _tensor(M, 1, WIDTH),
            "kv_cache": _tensor(1024, 1, 512 + WIDTH),
            **cached,
            **angles,
        },
    }


def _four_bit(fp8: Any) -> dict[str, Arguments]:
    """Return the samples in 4-bit floats, for which gfx942 has no instructions.

    Two values share a byte, and 32 share a scale.
    """
    weights = {"w": _bytes(N, K // 2), "w_scales": _bytes(N, K // 32)}
    return {
        "gemm_afp4wfp4": {"x": _bytes(M, K // 2), "x_scales": _bytes(M, K // 32), **weights},
        "gemm_afp4wfp4_pre_quant": {"x": _tensor(M, K), **weights},
        "gemm_a8wfp4": {
            "x": _tensor(M, K, dtype=fp8),
            "x_scales": _floats(M, 1),
            "y": _tensor(M, N),
            **weights,
        },
        "fused_rms_mxfp4_quant": {"x1": _tensor(M, K), "x1_weight": _tensor(K), "x1_epsilon": 1e-6},
        "fused_flatten_mxfp4_quant": {"x": _tensor(M, HEADS, WIDTH)},
    }
