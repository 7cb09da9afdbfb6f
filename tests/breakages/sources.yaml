# `kmatrix check --engine engine --library library`, with the case's `options`.
# earlier/ is the tree before the breaking change: `both`, and then `earlier`.
given: {}
reports:
  https://github.com/vllm-project/vllm/pull/18990:
    kind: API
    what: a new `QuantType` member renumbered those that vLLM copies
    check: enum-mismatch
    says: ["`QuantMethod.BLOCK_128x128` is 4", "per_128x128` is 5"]
    both:
      library/aiter/__init__.py: from .ops.enum import QuantType
      library/aiter/ops/enum.py: |
        from ..jit.core import compile_ops
        @compile_ops("module_aiter_enum", "QuantType")
        def _QuantType(dummy): ...
        QuantType = type(_QuantType(0))
      library/aiter/jit/core.py: &compile_ops |
        def compile_ops(module, name=None):
            return lambda stub: stub
      library/csrc/include/aiter_enum.h: |
        enum class QuantType : int { No, per_Tensor, per_Token, per_1x32, per_1x128, per_128x128 };
      library/csrc/pybind/enum.cu: |
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
            pybind11::enum_<QuantType>(m, "QuantType")
                .value("No", QuantType::No)
                .value("per_Tensor", QuantType::per_Tensor)
                .value("per_Token", QuantType::per_Token)
                .value("per_1x32", QuantType::per_1x32)
                .value("per_1x128", QuantType::per_1x128)
                .value("per_128x128", QuantType::per_128x128);
        }
      engine/vllm/__init__.py: |
        from enum import IntEnum
        def fused_moe(quant_method: int):
            from aiter import QuantType
            return QuantType(quant_method)
        class QuantMethod(IntEnum):
            NO = 0
            PER_TENSOR = 1
            PER_TOKEN = 2
    broken:
      engine/vllm/__init__.py: "+    BLOCK_1X128 = 3\n    BLOCK_128x128 = 4"
    mended:
      engine/vllm/__init__.py: "+    BLOCK_1X32 = 3\n    BLOCK_1X128 = 4\n    BLOCK_128x128 = 5"

  https://github.com/vllm-project/vllm/pull/46760:
    kind: API
    what: "`mla_reduce_v1` gained a parameter in the middle, and vLLM's call still binds"
    check: shifted-argument
    says: [aiter.mla_reduce_v1, "`final_lse`", "`final_output`"]
    both:
      library/aiter/__init__.py: from .ops.attention import *
      library/aiter/jit/core.py: *compile_ops
      library/aiter/ops/attention.py: &reduce |
        from ..jit.core import compile_ops
        @compile_ops("module_mla_reduce")
        def mla_reduce_v1(partial_output, partial_lse, reduce_indptr, reduce_final_map,
                          reduce_partial_map, max_seqlen_q, num_kv_splits, final_output,
                          final_lse=None): ...
      engine/vllm/__init__.py: |
        class Attention:
            def __init__(self):
                from aiter import mla_reduce_v1
                self._reduce = mla_reduce_v1
            def prefill(self, logits, lse, plan, out, final_lse):
    broken:
      engine/vllm/__init__.py: "+        self._reduce(logits, lse, plan.a, plan.b, plan.c, 256, out, final_lse)"
    mended:
      engine/vllm/__init__.py: "+        self._reduce(logits, lse, plan.a, plan.b, plan.c, 256, 0, out, final_lse)"

  https://github.com/sgl-project/sglang/pull/29816:
    kind: API
    what: the same change, met by SGLang's bump
    check: shifted-argument
    options: [--since, earlier/library]
    says: ["argument 7 was `final_output` and is now `num_kv_splits`"]
    both:
      library/aiter/__init__.py: from .ops.attention import *
      library/aiter/jit/core.py: *compile_ops
      library/aiter/ops/attention.py: *reduce
    earlier:
      library/aiter/ops/attention.py: |
        def mla_reduce_v1(partial_output, partial_lse, reduce_indptr, reduce_final_map,
                          reduce_partial_map, max_seqlen_q, final_output, final_lse=None): ...
    broken:
      engine/sglang/__init__.py: |
        try:
            from aiter import mla_reduce_v1
        except ImportError:
            print("aiter is for AMD's GPUs")
        def prefill(logits, partial, plan, output, lse):
            mla_reduce_v1(logits, partial, plan.a, plan.b, plan.c, 256, output, lse)
    mended:
      engine/sglang/__init__.py: |
        from aiter import mla_reduce_v1
        def prefill(logits, partial, plan, output, lse):
            mla_reduce_v1(logits, partial, plan.a, plan.b, plan.c, 256, 0, output, lse)

  https://github.com/vllm-project/vllm/pull/30005:
    kind: API
    what: vLLM passes FP8 scales to an `mla_decode_fwd` that has none
    check: bad-keyword
    says: ["`aiter.mla.mla_decode_fwd` takes no keywords `q_scale`, `kv_scale`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/mla.py: "def mla_decode_fwd(q, kv, out, sm_scale=None, logit_cap=0.0): ..."
    broken:
      engine/vllm/__init__.py: |
        def decode(q, kv, out, q_scale, kv_scale):
            from aiter.mla import mla_decode_fwd
            mla_decode_fwd(q, kv, out, sm_scale=1.0, q_scale=q_scale, kv_scale=kv_scale)
    mended:
      engine/vllm/__init__.py: |
        _FP8 = None
        def takes_scales():
            global _FP8
            if _FP8 is None:
                try:
                    import inspect
                    from aiter.mla import mla_decode_fwd
                    known = inspect.signature(mla_decode_fwd).parameters
                    _FP8 = "q_scale" in known and "kv_scale" in known
                except Exception:
                    _FP8 = False
            return _FP8
        def decode(q, kv, out, q_scale, kv_scale):
            from aiter.mla import mla_decode_fwd
            options = {"sm_scale": 1.0}
            if takes_scales():
                options["q_scale"] = q_scale
                options["kv_scale"] = kv_scale
            mla_decode_fwd(q, kv, out, **options)

  https://github.com/vllm-project/vllm/pull/28321:
    kind: API
    what: vLLM passes a bias by position, which an older `gemm_a16w16` takes for a dtype
    check: shifted-argument
    options: [--since, earlier/library]
    caveat: >-
      The call binds and no name gives it away, so `--since` must name the AITER that vLLM was
      written for.
    says: ["argument 3 was `bias` and is now `dtype`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/ops/triton/gemm_a16w16.py: "def gemm_a16w16(x, w, bias=None, dtype=None): ..."
      engine/vllm/__init__.py: |
        def linear(x, weight, bias):
            from aiter.ops.triton.gemm_a16w16 import gemm_a16w16
            return gemm_a16w16(x, weight, bias)
    broken:
      library/aiter/ops/triton/gemm_a16w16.py: "def gemm_a16w16(x, w, dtype=None): ..."

  https://github.com/ROCm/aiter/pull/1206:
    kind: API
    what: AITER's own `fused_moe` passes a keyword that its op lacks
    check: broken-library
    options: [--since, earlier/library]
    says: [aiter/fused_moe.py, "fmoe_fp8_blockscale_g1u1` takes no keyword `kernel_name`"]
    both:
      library/aiter/__init__.py: from .ops.moe_op import *
      library/aiter/jit/core.py: *compile_ops
      library/aiter/ops/moe_op.py: |
        from ..jit.core import compile_ops
        @compile_ops("module_moe_asm")
        def fmoe_g1u1(out, x, kernelName=""): ...
        @compile_ops("module_moe_asm")
        def fmoe_fp8_blockscale_g1u1(out, x, kernelName="", block=128): ...
      library/aiter/fused_moe.py: |
        import functools
        import aiter
        def fused_moe(x, blockscale):
            stage = functools.partial(one_stage, name="tuned")
            return stage(x, blockscale)
        def one_stage(x, blockscale, name):
            if blockscale:
                run = functools.partial(aiter.fmoe_fp8_blockscale_g1u1, block=128)
            else:
                run = aiter.fmoe_g1u1
            run(x, x, kernelName=name)
      engine/vllm/__init__.py: |
        def experts(x):
            from aiter.fused_moe import fused_moe
            return fused_moe(x, True)
    broken:
      library/aiter/ops/moe_op.py: |
        from ..jit.core import compile_ops
        @compile_ops("module_moe_asm")
        def fmoe_g1u1(out, x, kernel_name=""): ...
        @compile_ops("module_moe_asm")
        def fmoe_fp8_blockscale_g1u1(out, x, kernelName="", block=128): ...
      library/aiter/fused_moe.py: |
        import functools
        import aiter
        def fused_moe(x, blockscale):
            stage = functools.partial(one_stage, name="tuned")
            return stage(x, blockscale)
        def one_stage(x, blockscale, name):
            if blockscale:
                run = functools.partial(aiter.fmoe_fp8_blockscale_g1u1, block=128)
            else:
                run = aiter.fmoe_g1u1
            run(x, x, kernel_name=name)

  https://github.com/ROCm/aiter/pull/2058:
    kind: API
    what: the module `ops.triton.rope` became a package
    check: missing-name
    says: ["`aiter.ops.triton.rope` has no `rope_cached_fwd`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/ops/triton/rope/__init__.py: ""
      library/aiter/ops/triton/rope/rope.py: "def rope_cached_fwd(q, k): ..."
    broken:
      engine/vllm/__init__.py: "def rotate():\n    from aiter.ops.triton.rope import rope_cached_fwd"
    mended:
      engine/vllm/__init__.py: "def rotate():\n    from aiter.ops.triton.rope.rope import rope_cached_fwd"

  https://github.com/ROCm/aiter/issues/5351:
    kind: API
    what: one AITER change removed a module, and another imported it
    check: broken-library
    caveat: >-
      AITER's own CI met it. It fails here only if an engine imports that kernel; otherwise
      `imports` lists the module as broken.
    says: [aiter/ops/triton/gluon/mha.py, "there is no module `aiter.ops.triton.utils.core`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/ops/triton/utils/config.py: CONFIGS = "configs"
      engine/vllm/__init__.py: "def attend():\n    from aiter.ops.triton.gluon import mha"
    broken:
      library/aiter/ops/triton/gluon/mha.py: from aiter.ops.triton.utils.core import CONFIGS
    mended:
      library/aiter/ops/triton/gluon/mha.py: from aiter.ops.triton.utils.config import CONFIGS

  https://github.com/sgl-project/sglang/issues/5494:
    kind: API
    what: SGLang imports a function that AITER does not have
    check: missing-name
    says: ["`aiter.fused_moe_bf16_asm` has no `ck_moe_2stages_win4`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/fused_moe_bf16_asm.py: "def asm_moe(x): ...\n"
      engine/sglang/utils.py: "import torch\ndef is_hip():\n    return torch.version.hip is not None"
      engine/sglang/__init__.py: |
        from sglang.utils import is_hip
        _is_hip = is_hip()
        if _is_hip:
            from aiter.fused_moe_bf16_asm import asm_moe, ck_moe_2stages_win4
    mended:
      library/aiter/fused_moe_bf16_asm.py: "+def ck_moe_2stages_win4(x): ..."

  https://github.com/vllm-project/vllm/pull/28383:
    kind: API
    what: vLLM imports a module that only newer AITER has
    check: missing-module
    says: ["there is no module `aiter.ops.triton.utils.device_info`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/ops/triton/utils/arch_info.py: "def get_num_sms(): ..."
    broken:
      engine/vllm/__init__.py: |
        from platforms import current_platform
        if current_platform.is_rocm():
            import aiter
            from aiter.ops.triton.utils.device_info import get_num_sms
    mended:
      engine/vllm/__init__.py: |
        from platforms import current_platform
        if current_platform.is_rocm():
            import aiter
            get_num_sms = current_platform.get_cu_count

  https://github.com/sgl-project/sglang/issues/26960:
    kind: API
    what: DeepGEMM's C++ has the masked BF16 GEMM, and does not export it
    check: missing-name
    says: ["`deep_gemm` has no `m_grouped_bf16_gemm_nt_masked`"]
    both:
      library/deep_gemm/__init__.py: "from ._C import m_grouped_fp8_gemm_nt_masked\n"
      library/setup.py: setup(ext_modules=[CUDAExtension("deep_gemm._C", ["csrc/python_api.cpp"])])
      library/csrc/python_api.cpp: |
        static void m_grouped_fp8_gemm_nt_masked(int a, int b) {}
        static void m_grouped_bf16_gemm_nt_masked(int a, int b) {}
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
            m.def("m_grouped_fp8_gemm_nt_masked", &m_grouped_fp8_gemm_nt_masked);
            m.def("m_grouped_bf16_gemm_nt_masked", &m_grouped_bf16_gemm_nt_masked);
        }
      engine/sglang/configurer.py: &configurer |
        def _is_usable():
            try:
                import deep_gemm
            except ImportError:
                return False
            return True
        ENABLE_JIT_DEEPGEMM = _is_usable()
      engine/sglang/__init__.py: |
        from sglang.configurer import ENABLE_JIT_DEEPGEMM
        if ENABLE_JIT_DEEPGEMM:
            import deep_gemm
        def masked(a, b):
            return deep_gemm.m_grouped_bf16_gemm_nt_masked(a, b)
    mended:
      library/deep_gemm/__init__.py: +from ._C import m_grouped_bf16_gemm_nt_masked

  https://github.com/sgl-project/sglang/issues/23843:
    kind: API
    what: SGLang calls functions that only its fork of DeepGEMM has
    check: missing-name
    says: ["has no `get_compile_mode`", "has no `set_compile_mode`"]
    both:
      library/deep_gemm/__init__.py: "def set_ignore_compile_dims(ignore): ..."
      engine/sglang/configurer.py: *configurer
      engine/sglang/__init__.py: |
        from sglang.configurer import ENABLE_JIT_DEEPGEMM
        if ENABLE_JIT_DEEPGEMM:
            import deep_gemm
    broken:
      engine/sglang/__init__.py: |
        +def precompile():
            before = deep_gemm.get_compile_mode()
            deep_gemm.set_compile_mode(1)
    mended:
      engine/sglang/__init__.py: |
        +def precompile():
            has_modes = hasattr(deep_gemm, "get_compile_mode") and hasattr(deep_gemm, "set_compile_mode")
            if has_modes:
                before = deep_gemm.get_compile_mode()
                deep_gemm.set_compile_mode(1)

  https://github.com/sgl-project/sglang/pull/9915:
    kind: API
    what: SGLang's wrapper followed a rename in DeepGEMM, and one of its callers did not
    check: missing-name
    says: ["`sglang.deep_gemm_wrapper` has no `get_col_major_tma_aligned_tensor`"]
    both:
      library/deep_gemm/__init__.py: ""
      library/deep_gemm/utils/layout.py: "def get_mn_major_tma_aligned_tensor(x): ..."
      engine/sglang/__init__.py: ""
      engine/sglang/configurer.py: *configurer
      engine/sglang/deep_gemm_wrapper/__init__.py: from .entrypoint import *
      engine/sglang/deep_gemm_wrapper/entrypoint.py: |
        from sglang.configurer import ENABLE_JIT_DEEPGEMM
        if ENABLE_JIT_DEEPGEMM:
            from deep_gemm.utils.layout import get_mn_major_tma_aligned_tensor
      engine/sglang/ep_moe.py: "from sglang import deep_gemm_wrapper\ndef forward(scale):\n"
    broken:
      engine/sglang/ep_moe.py: "+    return deep_gemm_wrapper.get_col_major_tma_aligned_tensor(scale)"
    mended:
      engine/sglang/ep_moe.py: "+    return deep_gemm_wrapper.get_mn_major_tma_aligned_tensor(scale)"

  https://github.com/InternLM/lmdeploy/pull/3779:
    kind: API
    what: LMDeploy's warm-up imports from DeepGEMM's earlier layout
    check: missing-module
    says: ["there is no module `deep_gemm.jit_kernels`"]
    both:
      engine/lmdeploy/__init__.py: |
        class Linear:
            def warmup(self):
                from deep_gemm.jit_kernels.utils import get_m_alignment_for_contiguous_layout
                return get_m_alignment_for_contiguous_layout()
        def build():
            try:
                import deep_gemm
                return Linear()
            except ImportError:
                return None
      library/deep_gemm/__init__.py: ""
    broken:
      library/deep_gemm/utils/layout.py: &alignment "def get_m_alignment_for_contiguous_layout(): ..."
    mended:
      library/deep_gemm/jit_kernels/utils.py: *alignment

  https://github.com/sgl-project/sglang/pull/24799:
    kind: API
    what: "`fused_qk_rmsnorm` became private, and its successor has another home and signature"
    check: missing-name
    says: ["`aiter.ops.norm_rope` has no `fused_qk_rmsnorm`"]
    both: &private
      library/aiter/__init__.py: ""
      library/aiter/ops/norm_rope.py: "def _fused_qk_rmsnorm(q_out, k_out, q, k, eps): ..."
      library/aiter/ops/norm_quant.py: "def fused_qk_rmsnorm(*, q_out, k_out, q, k, eps): ..."
    broken:
      engine/sglang/__init__.py: |
        if _use_aiter:
            from aiter.ops.norm_rope import fused_qk_rmsnorm as norm
        def prepare(q, k):
            q, k = norm(q, k, 1e-6)
    mended:
      engine/sglang/__init__.py: |
        if _use_aiter:
            try:
                from aiter.ops.norm_quant import fused_qk_rmsnorm as unified
                def norm(q, k, eps):
                    q_out, k_out = q.clone(), k.clone()
                    unified(q_out=q_out, k_out=k_out, q=q, k=k, eps=eps)
                    return q_out, k_out
            except ImportError:
                from aiter.ops.norm_rope import fused_qk_rmsnorm as norm
        def prepare(q, k):
            q, k = norm(q, k, 1e-6)

  https://github.com/vllm-project/vllm/pull/42606:
    kind: API
    what: the same change, met inside one of vLLM's custom ops
    check: missing-name
    says: ["`aiter.ops.norm_rope` has no `fused_qk_rmsnorm`"]
    both: *private
    broken:
      engine/vllm/__init__.py: |
        def _dual_norm(q, k):
            from aiter.ops.norm_rope import fused_qk_rmsnorm
            return fused_qk_rmsnorm(q, k, 1e-6)
        register_op("dual_norm", _dual_norm)
    mended:
      engine/vllm/__init__.py: |
        def _dual_norm(q, k):
            import aiter.ops.norm_rope as ops
            if hasattr(ops, "_fused_qk_rmsnorm"):
                return ops._fused_qk_rmsnorm(None, None, q, k, 1e-6)
            if hasattr(ops, "fused_qk_rmsnorm"):
                return ops.fused_qk_rmsnorm(q, k, 1e-6)
            raise ImportError("AITER has neither")
        register_op("dual_norm", _dual_norm)

  https://github.com/sgl-project/sglang/pull/31421:
    kind: API
    what: SGLang's start-up imports a helper that an older AITER lacks
    check: missing-name
    says: ["`aiter.ops.shuffle` has no `shuffle_scale`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/ops/shuffle.py: "def shuffle_weight(x): ..."
      engine/sglang/__init__.py: from sglang import quark
    broken:
      engine/sglang/quark.py: |
        if is_hip():
            from aiter.ops.shuffle import shuffle_scale, shuffle_weight
        def load(weight, scale):
            return shuffle_weight(weight), shuffle_scale(scale)
    mended:
      engine/sglang/quark.py: |
        def needs_aiter(*arguments):
            raise RuntimeError("this scheme needs AITER")
        if is_hip():
            try:
                from aiter.ops.shuffle import shuffle_scale, shuffle_weight
            except ImportError:
                shuffle_scale = shuffle_weight = needs_aiter
        def load(weight, scale):
            return shuffle_weight(weight), shuffle_scale(scale)

  https://github.com/vllm-project/vllm/pull/29993:
    kind: API
    what: vLLM passes `is_nope_first` to a RoPE kernel that calls it otherwise
    check: bad-keyword
    says: ["takes no keyword `is_nope_first`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/ops/triton/rope.py: "def rope_inplace(x, y, positions, nope_first): ..."
      engine/vllm/__init__.py: |
        class ops:
            @staticmethod
            def rotate(positions, query, key):
                from aiter.ops.triton.rope import rope_inplace
    broken:
      engine/vllm/__init__.py: "+        rope_inplace(positions, query, key, is_nope_first=False)"
    mended:
      engine/vllm/__init__.py: "+        rope_inplace(query, key, positions, nope_first=False)"

  https://github.com/vllm-project/vllm/issues/43873:
    kind: API
    what: vLLM passes seven arguments to a `topk_softmax` that takes five
    check: bad-arity
    says: ["`aiter.topk_softmax` takes at most 5 by position, and gets 7"]
    both:
      library/aiter/__init__.py: from .ops.moe_op import *
      library/aiter/jit/core.py: *compile_ops
      library/aiter/ops/moe_op.py: |
        from ..jit.core import compile_ops
        @compile_ops("module_moe_asm")
        def topk_softmax(weights, indices, experts, gating, renormalize): ...
      engine/vllm/__init__.py: |
        def route(weights, indices, experts, gating, shared=0, scoring=""):
            from aiter import topk_softmax
    broken:
      engine/vllm/__init__.py: "+    topk_softmax(weights, indices, experts, gating, True, shared, scoring)"
    mended:
      engine/vllm/__init__.py: "+    topk_softmax(weights, indices, experts, gating, True)"

  https://github.com/vllm-project/vllm/pull/18338:
    kind: API
    what: "`mla_decode_fwd` gained two parameters, and one of vLLM's two backends followed"
    check: bad-arity
    says: ["`aiter.mla.mla_decode_fwd` gets no arguments `kv_indices`, `max_seqlen_q`"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/mla.py: |
        def mla_decode_fwd(q, kv, o, qo_indptr, kv_indptr, kv_indices, max_seqlen_q, sm_scale=None): ...
      engine/vllm/__init__.py: |
        def decode(q, kv, o, meta):
            from aiter.mla import mla_decode_fwd
    broken:
      engine/vllm/__init__.py: "+    mla_decode_fwd(q, kv, o, meta.pointers, meta.pages, sm_scale=1.0)"
    mended:
      engine/vllm/__init__.py: "+    mla_decode_fwd(q, kv, o, meta.starts, meta.pointers, meta.pages, 1)"

  https://github.com/ROCm/ATOM/issues/1347:
    kind: API
    what: a kernel's `kv_cache` was split in two, and later arguments moved up
    check: shifted-argument
    says: ["argument 3, `index_cache`, lands on `kv_cache_v`"]
    both:
      library/aiter/__init__.py: |
        def fused_qknorm(qkv, kv_cache_k=None, kv_cache_v=None, index_cache=None, block_size=0): ...
      engine/atom/__init__.py: |
        import aiter
        def attend(self, qkv, index_cache):
    broken:
      engine/atom/__init__.py: "+    aiter.fused_qknorm(qkv, self.kv_cache, index_cache, 128)"
    mended:
      engine/atom/__init__.py: "+    aiter.fused_qknorm(qkv, self.keys, self.values, index_cache, 128)"

  https://github.com/sgl-project/sglang/pull/14497:
    kind: API
    what: "`fused_rms_mxfp4_quant` came to return four values, and SGLang unpacks two"
    check: bad-unpack
    says: ["`aiter.ops.triton.quant.fused_rms_mxfp4_quant` returns 4 values, where 2 are unpacked"]
    both:
      library/aiter/__init__.py: ""
      library/aiter/ops/triton/quant.py: |
        def fused_rms_mxfp4_quant(x, weight, second=None, residual=None):
            packed, scales, plain = launch(x, weight, second, residual)
            return (packed, scales), plain, second, residual
      engine/sglang/__init__.py: |
        if _use_aiter:
            from aiter.ops.triton.quant import fused_rms_mxfp4_quant
        def prepare(hidden, weight, residual):
    broken:
      engine/sglang/__init__.py: "+    hidden, residual = fused_rms_mxfp4_quant(hidden, weight, None, residual)"
    mended:
      engine/sglang/__init__.py: "+    hidden, *_, residual = fused_rms_mxfp4_quant(hidden, weight, None, residual)"

  https://github.com/vllm-project/recipes/pull/183:
    kind: API
    what: vLLM looks a DeepGEMM function up with a default, and raises when it comes to call it
    check: missing-name
    options: [--since, earlier/library]
    caveat: >-
      The thread does not say whether DeepGEMM was too old or absent; here it is too old. vLLM starts
      all the same, so without `--since` the finding is listed as unavailable, and fails only with `--strict`.
    says: ["`deep_gemm` has no `fp8_paged_mqa_logits`", "has nothing else to call"]
    both:
      library/deep_gemm/__init__.py: "def fp8_paged_mqa_logits(q, kv): ..."
      engine/vllm/__init__.py: ""
      engine/vllm/indexer.py: |
        from vllm.utils import paged_logits
        def index(q, kv):
            return paged_logits(q, kv)
      engine/vllm/utils.py: |
        import importlib
        _paged = None
        def _missing():
            raise RuntimeError("DeepGEMM is absent or too old")
        def _load():
            global _paged
            if _paged is not None or not has_deep_gemm():
                return
            _paged = getattr(importlib.import_module("deep_gemm"), "fp8_paged_mqa_logits", None)
        def paged_logits(*args, **kwargs):
            _load()
            if _paged is None:
                return _missing()
            return _paged(*args, **kwargs)
    broken:
      library/deep_gemm/__init__.py: ""

  https://github.com/vllm-project/vllm/pull/29157:
    kind: API
    what: vLLM passes a bool where the installed `grouped_topk` takes a string
    check: null
    caveat: The call binds, and the type of an argument is checked only if it is a literal.
    both:
      library/aiter/__init__.py: 'def grouped_topk(gating, scoring_func: str = "softmax"): ...'
      engine/vllm/__init__.py: |
        def route(gating, scoring_func):
            from aiter import grouped_topk
    broken:
      engine/vllm/__init__.py: '+    grouped_topk(gating, scoring_func == "softmax")'
    mended:
      engine/vllm/__init__.py: "+    grouped_topk(gating, scoring_func)"

  https://github.com/vllm-project/vllm/pull/43735:
    kind: platform
    what: a function that ROCm reaches imports a CUTLASS kernel
    check: platform-leak
    options: &rocm [--platform, rocm, --engine-since, earlier/engine]
    says: ["`cutlass` is imported with no guard"]
    both:
      library/aiter/__init__.py: ""
      engine/vllm/__init__.py: ""
      engine/vllm/v4/nvidia/compress_cutedsl.py: "import cutlass\ndef compress(x): ..."
      engine/vllm/v4/compressor.py: "class Compressor:\n    def forward(self, x): ..."
    broken:
      engine/vllm/v4/common/ops.py: |
        def _get_cutedsl_impl():
            from vllm.v4.nvidia.compress_cutedsl import compress
            return compress
        def _compress_cutedsl(x):
            return _get_cutedsl_impl()(x)
      engine/vllm/v4/compressor.py: |
        from vllm.v4.common.ops import _compress_cutedsl
        class Compressor:
            def __init__(self, head_dim):
                if head_dim == 512:
                    self._kernel = _compress_cutedsl
            def forward(self, x):
                return self._kernel(x)
    mended:
      engine/vllm/v4/compressor.py: |
        from vllm.platforms import current_platform
        class Compressor:
            def forward(self, x):
                if current_platform.is_cuda() and self.head_dim == 512:
                    from vllm.v4.nvidia.compress_cutedsl import compress
                    return compress(x)

  https://github.com/sgl-project/sglang/pull/30374:
    kind: platform
    what: a model's module came to import CUTLASS at its top
    check: platform-leak
    options: *rocm
    says: ["`cutlass` is imported with no guard"]
    both:
      library/aiter/__init__.py: ""
      engine/sglang/__init__.py: ""
      engine/sglang/kernels/cutedsl_logits.py: "import cutlass.cute\ndef logits(): ..."
      engine/sglang/models/v4.py: from sglang.indexer import Indexer
      engine/sglang/indexer.py: "from sglang.utils import is_hip\nclass Indexer: ...\n"
    broken:
      engine/sglang/indexer.py: +from sglang.kernels.cutedsl_logits import logits
    mended:
      engine/sglang/indexer.py: "+if not is_hip():\n    from sglang.kernels.cutedsl_logits import logits"

  https://github.com/sgl-project/sglang/issues/28141:
    kind: platform
    what: loading weights imports DeepGEMM on ROCm
    check: platform-leak
    options: *rocm
    says: ["`deep_gemm` is imported with no guard"]
    both:
      library/aiter/__init__.py: ""
      engine/sglang/__init__.py: |
        from sglang.utils import is_hip
        class Model:
            def post_load_weights(self):
                if self.fp8_projection:
                    self._setup_scales()
            def _setup_scales(self):
                self.scales = None
    broken:
      engine/sglang/__init__.py: "+        from deep_gemm import transform_sf_into_required_layout"
    mended:
      engine/sglang/__init__.py: |
        +        if is_hip():
                    return
                from deep_gemm import transform_sf_into_required_layout
