version: 1
platform: cuda
module: deep_gemm
owns: [deep_gemm_cpp]
distributions: [sgl-deep-gemm]
build_requires: [setuptools, wheel, packaging, ninja]
memory: {build: 3, prebuild: 3}
required: [identity, linkage, imports, compile]
preload: [torch, tvm_ffi]
ahead: [torch]
# Each under its name since July 2025, or the one before.
core:
  - deep_gemm:fp8_gemm_nt|deep_gemm:gemm_fp8_fp8_bf16_nt
  - deep_gemm:m_grouped_fp8_gemm_nt_contiguous|deep_gemm:m_grouped_gemm_fp8_fp8_bf16_nt_contiguous
  - deep_gemm:get_num_sms
  - deep_gemm:set_num_sms
  - deep_gemm.utils
vendored: [vllm.third_party.deep_gemm]
caches:
  deep_gemm:
    variable: DG_JIT_CACHE_DIR
    files: "cache/*/*.cubin"
    overwritten_from: [SGLANG_DG_CACHE_DIR, SGL_DG_CACHE_DIR]  # the second in older SGLang
