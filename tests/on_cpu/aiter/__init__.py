"""AITER's interface on torch's own operators, sharing no code with the recipe's references."""

import enum
import itertools

import torch
from torch.nn import functional

launched = []
ActivationType = enum.Enum("ActivationType", "Silu")


def rms_norm(x, weight, epsilon):
    launched.append("ck_tile::rmsnorm")
    return functional.rms_norm(x.double(), weight.shape, weight.double(), epsilon).bfloat16()


def gemm_a8w8_CK(a, b, a_scale, b_scale, bias, dtype):
    launched.append("ck::kernel_gemm")
    return (a.double() @ b.double().T * a_scale * b_scale.T).to(dtype)


def _attend(q, k, v, scale, causal):
    launched.append("aiter::fmha")
    heads = (each.double().transpose(0, 1) for each in (q, k, v))
    options = {"scale": scale, "is_causal": causal, "enable_gqa": True}
    return functional.scaled_dot_product_attention(*heads, **options).transpose(0, 1).bfloat16()


def flash_attn_varlen_func(q, k, v, cu_seqlens_q, softmax_scale, causal, out=None, **_):
    spans = (slice(*each) for each in itertools.pairwise(cu_seqlens_q.tolist()))
    return torch.cat([_attend(q[s], k[s], v[s], softmax_scale, causal) for s in spans], out=out)


def paged_attention_v1(out, workspace, q, k, v, scale, table, bounds, lengths, *_):
    for i, length in zip(bounds.tolist(), lengths.tolist(), strict=False):
        at, page = torch.arange(length), k.shape[1]
        place = table[i, at // page], at % page
        out[i] = _attend(q[i : i + 1], k[place], v[place], scale, False)[0]
