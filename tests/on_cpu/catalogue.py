"""Which of faults.py's faults the GPU tests must find, in which tensor of which kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernel:
    name: str
    sizes: str  # small ones, and all but m
    function: str  # the library's function that the kernel's test calls
    tensors: list  # the tensors of that call in order, with "-" for one that is not tried
    scales: tuple = ()  # those that may hold any number
    strided: tuple = ()  # those that may have gaps between their rows
    others: tuple = ()  # further faults, as `faults` yields them

    def faults(self):
        """Yield a fault's name, the tensor that it mishandles, and a pattern for the failure."""
        for tensor in self.tensors:
            if tensor == "out":
                yield "ignores_offset", tensor, ".*it wrote outside its output"
            elif tensor != "-":
                yield "ignores_offset", tensor, "with layout row_slices: "
                yield "overwrites_input", tensor, f"it changed its input {tensor}$"
        for tensor in self.scales:
            yield "rounds_scales", tensor, r"\d+ of \d+ rows differ"
        for tensor in self.strided:
            yield "ignores_strides", tensor, "with layout column_slices: "
            if tensor == "out":
                yield "overwrites_gap", tensor, "with layout column_slices: it wrote between"
        yield from self.others


_SCALED_GEMM = ["a", "a_scales", "b", "b_scales", "out"]
_SCALES = ("a_scales", "b_scales")

_DEEPGEMM = [
    Kernel(
        "fp8_gemm",
        "n=200 k=256",
        "deep_gemm.fp8_gemm_nt",
        _SCALED_GEMM,
        scales=_SCALES,
        strided=("a", "a_scales", "b", "out"),
        others=(
            ("ignores_padding", "a_scales", "with layout tma_aligned: "),
            ("assumes_padding", "a_scales", "with layout column_major: "),
            ("refuses_strides", "a", "with layout column_slices: the call failed.*be contiguous"),
        ),
    ),
    Kernel(
        "grouped_contiguous",
        "n=128 k=256 groups=3",
        "deep_gemm.m_grouped_fp8_gemm_nt_contiguous",
        [*_SCALED_GEMM, "m_indices"],
        scales=_SCALES,
        strided=("a", "a_scales", "out"),
    ),
    Kernel(
        "grouped_masked",
        "n=128 k=256 groups=3",
        "deep_gemm.m_grouped_fp8_gemm_nt_masked",
        [*_SCALED_GEMM, "masked_m"],
        scales=_SCALES,
        others=(("ignores_strides", "a_scales", "with layout tma_aligned: "),),
    ),
    Kernel(
        "bf16_gemm",
        "n=64 k=64",
        "deep_gemm.bf16_gemm_nt",
        ["a", "b", "out"],
        strided=("a", "b", "out"),
    ),
    Kernel(
        "mqa_logits",
        "keys=100 heads=8 width=32",
        "deep_gemm.fp8_mqa_logits",
        ["q", "kv", "kv_scales", "weights", "starts", "ends"],
        scales=("kv_scales",),
    ),
    Kernel(
        "paged_mqa_logits",
        "batch=3 heads=4 width=32",
        "deep_gemm.fp8_paged_mqa_logits",
        ["q", "kv_cache", "weights", "lengths", "table"],
        strided=("kv_cache", "table"),
        others=(("rounds_page_scales", "kv_cache", r"\d+ of \d+ rows differ"),),
    ),
]

_AITER = [
    Kernel("rms_norm", "n=96", "aiter.rms_norm", ["x", "weight"], strided=("x",)),
    Kernel(
        "fp8_gemm",
        "n=48 k=64",
        "aiter.gemm_a8w8_CK",
        ["a", "b", "a_scale", "b_scale"],
        scales=("a_scale", "b_scale"),
    ),
    Kernel(
        "fused_moe",
        "n=16 k=32 experts=8 top=2",
        "aiter.fused_moe.fused_moe",
        ["x", "w1", "w2", "topk_weights", "topk_ids"],
        scales=("topk_weights",),
    ),
    Kernel(
        "flash_attention",
        "heads=4 kv_heads=2 width=16",
        "aiter.flash_attn_varlen_func",
        ["q", "k", "v", "cu_seqlens", "-", "out"],
        strided=("q", "k", "v"),
    ),
    Kernel(
        "paged_attention",
        "batch=3 heads=4 kv_heads=2 width=16",
        "aiter.paged_attention_v1",
        ["out", "-", "q", "k_cache", "v_cache", "table", "cu_query_lens", "lengths"],
        strided=("q", "k_cache", "v_cache"),
    ),
]

KERNELS = {"deepgemm": _DEEPGEMM, "aiter": _AITER}
