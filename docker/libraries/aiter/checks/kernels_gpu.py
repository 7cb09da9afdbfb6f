"""The AITER kernels that engines lean on, called as vLLM and SGLang call them.

Each call names AITER directly, so that `kmatrix check` can bind it with no GPU.

AITER seldom checks that a tensor is contiguous: it takes the address, and reads only some strides.
So a tensor gets gaps here only where AITER reads that stride and vLLM passes such a view.
"""

import itertools
import math
from typing import Any
from unittest import SkipTest

import torch

from probe.gpu import Layout, Trial, kernel

from .gpu import problems

# AITER's kernels are assembly, Composable Kernel, HIP or Triton, and share no name. So this is any
# kernel but torch's own, rocBLAS's and the runtime's copies.
_OWN = r"^(?!.*(at::native|at6native|Cijk_|rocclr|rocprim|Memcpy|Memset))"
_PAGE, _PARTITION = 16, 256  # in tokens; paged attention works on one partition at a time
_SLICES = (Layout.ROW_SLICES, Layout.COLUMN_SLICES)


def _require(module: Any, name: str) -> None:
    """Skip the case if this commit's module lacks the name."""
    if not hasattr(module, name):
        raise SkipTest(f"this commit has no {module.__name__}.{name}")


@kernel(own=_OWN, layouts=_SLICES)
def rms_norm(device: Any, layout: Layout, m: int, n: int = 7168) -> Trial:
    """An RMS norm of `m` rows of width `n`."""
    import aiter

    x, weight = problems.normal(device, m, n), problems.normal(device, n)
    x[0] *= 1e-3  # small enough for epsilon to count
    expected = problems.rms_norm(x, weight, 1e-6)
    # In latent attention, vLLM normalises some of the columns of a projection's output.
    x, weight = device.input("x", x, layout), device.input("weight", weight, layout.dense)
    return Trial(lambda: aiter.rms_norm(x, weight, 1e-6), expected, bytes=4 * m * n)


@kernel(own=_OWN, layouts=(Layout.ROW_SLICES,))
def fp8_gemm(device: Any, layout: Layout, m: int, n: int = 7168, k: int = 7168) -> Trial:
    """An FP8 GEMM of `m` by `k` and `n` by `k`, with a scale for each row of both."""
    import aiter

    # The FP8 type follows the GPU, and not AITER's own choice, which follows GPU_ARCHS.
    fp8 = torch.float8_e4m3fnuz if device.arch == "gfx942" else torch.float8_e4m3fn
    a, b = (problems.normal(device, rows, k, scale=8).to(fp8) for rows in (m, n))
    a_scale, b_scale = (torch.rand(rows, 1, device=device.name) + 0.5 for rows in (m, n))
    expected = (a.float() * a_scale) @ (b.float() * b_scale).T
    a, a_scale = device.input("a", a, layout), device.input("a_scale", a_scale, layout)
    b, b_scale = device.input("b", b, layout), device.input("b_scale", b_scale, layout)

    def run() -> Any:
        return aiter.gemm_a8w8_CK(a, b, a_scale, b_scale, None, torch.bfloat16)

    return Trial(run, expected, flops=2 * m * n * k)


# The limit is wide because it rounds to BF16 between the stages, and sums in BF16.
@kernel(own=_OWN, limit=3e-2, layouts=(Layout.ROW_SLICES,))
def fused_moe(
    device: Any,
    layout: Layout,
    m: int,
    n: int = 1024,
    k: int = 4096,
    experts: int = 8,
    top: int = 2,
) -> Trial:
    """A mixture of experts, in which each of `m` tokens goes to `top` of them."""
    import aiter.fused_moe
    from aiter.ops.shuffle import shuffle_weight

    _require(aiter.fused_moe, "fused_moe")
    x = problems.normal(device, m, k)
    up = problems.normal(device, experts, 2 * n, k, scale=k**-0.5)
    down = problems.normal(device, experts, k, n, scale=n**-0.5)
    shares, chosen = torch.randn(m, experts, device=device.name).softmax(-1).topk(top)
    chosen = chosen.int()
    expected = problems.moe(x, up, down, shares, chosen)

    def pass_shuffled(name: str, weights: Any) -> Any:
        shuffled = shuffle_weight(weights, layout=(16, 16))
        passed = device.input(name, shuffled, layout)
        vars(passed).update(vars(shuffled))  # AITER marks shuffled weights with an attribute
        return passed

    w1, w2 = pass_shuffled("w1", up), pass_shuffled("w2", down)
    x = device.input("x", x, layout)
    shares = device.input("topk_weights", shares, layout)
    chosen = device.input("topk_ids", chosen, layout)

    def run() -> Any:
        return aiter.fused_moe.fused_moe(
            x, w1, w2, shares, chosen, activation=aiter.ActivationType.Silu
        )

    return Trial(run, expected, flops=6 * m * top * n * k)


@kernel(own=_OWN, limit=2e-2, layouts=_SLICES)
def flash_attention(
    device: Any, layout: Layout, m: int, heads: int = 32, kv_heads: int = 8, width: int = 128
) -> Trial:
    """Causal attention over two sequences in one batch, the longer of `m` tokens."""
    import aiter

    lengths = [m, m // 3 + 1]
    bounds = problems.integers(device, [0, *itertools.accumulate(lengths)])
    q, k, v = (problems.normal(device, sum(lengths), h, width) for h in (heads, kv_heads, kv_heads))
    parts = zip(*(each.split(lengths) for each in (q, k, v)), strict=True)
    expected = torch.cat([problems.attention(*each) for each in parts])

    if layout is Layout.COLUMN_SLICES:
        # A model splits the output of one projection into the three.
        qkv = device.input("qkv", torch.cat([q, k, v], dim=1), layout.dense)
        q, k, v = qkv.split([heads, kv_heads, kv_heads], dim=1)
    else:
        q = device.input("q", q, layout)
        k, v = device.input("k", k, layout), device.input("v", v, layout)
    bounds = device.input("cu_seqlens", bounds, layout.dense)
    # vLLM passes a slice of its own output, and ignores what the call returns.
    out = None if layout is Layout.CONTIGUOUS else device.output(*q.shape)

    def run() -> Any:
        returned = aiter.flash_attn_varlen_func(
            q=q,
            k=k,
            v=v,
            cu_seqlens_q=bounds,
            cu_seqlens_k=bounds,
            max_seqlen_q=m,
            max_seqlen_k=m,
            softmax_scale=width**-0.5,
            causal=True,
            out=out,
        )
        return returned if out is None else out

    flops = sum(2 * length**2 * heads * width for length in lengths)
    return Trial(run, expected, flops=flops)


@kernel(own=_OWN, limit=2e-2, layouts=_SLICES)
def paged_attention(
    device: Any,
    layout: Layout,
    m: int,
    batch: int = 16,
    heads: int = 32,
    kv_heads: int = 8,
    width: int = 128,
) -> Trial:
    """Attention for one query in each of `batch` contexts, the longest of `m` tokens."""
    import aiter

    _require(aiter, "paged_attention_v1")
    lengths = [max(1, m * (batch - index) // batch) for index in range(batch)]
    pages = batch * math.ceil(m / _PAGE)
    table = torch.randperm(pages, device=device.name).view(batch, -1).int()
    q = problems.normal(device, batch, heads, width)
    out = device.output(batch, heads, width)
    k = problems.normal(device, pages, _PAGE, kv_heads, width)
    v = problems.normal(device, pages, _PAGE, kv_heads, width)
    # For each partition of each head: its partial output, its sum and its maximum.
    size = batch * heads * math.ceil(m / _PARTITION) * (2 * width + 8)
    workspace = torch.empty(size, dtype=torch.uint8, device=device.name)
    bounds = problems.integers(device, list(range(batch + 1)))
    ends = problems.integers(device, lengths)
    kv_scale = device.input("kv_scale", torch.ones(1, device=device.name))
    scale = width**-0.5
    rows = []
    for index, length in enumerate(lengths):
        keys, values = (each[table[index]].flatten(0, 1)[:length] for each in (k, v))
        rows.append(problems.attention(q[index, None], keys, values))

    if layout is Layout.COLUMN_SLICES:
        # vLLM keeps each head's key and value side by side in one cache.
        cache = device.input("kv_cache", torch.cat([k, v], dim=-1), layout.dense)
        k, v = cache.split(width, dim=-1)
    else:
        k, v = device.input("k_cache", k, layout), device.input("v_cache", v, layout)
    q = device.input("q", q, layout)
    table = device.input("table", table, layout.dense)  # AITER takes its width for its stride
    bounds = device.input("cu_query_lens", bounds, layout.dense)
    ends = device.input("lengths", ends, layout.dense)

    def run() -> Any:
        aiter.paged_attention_v1(
            out, workspace, q, k, v, scale, table, bounds, ends, m,
            None, "auto", "NHD", 0.0, kv_scale, kv_scale,
        )  # fmt: skip
        return out

    return Trial(run, torch.cat(rows), bytes=4 * sum(lengths) * kv_heads * width)
