version: 1
bases:
  plain: {platform: cuda, image: "example.com/plain:1", archs: sm_90a}
  full:
    platform: rocm
    image: example.com/full:1
    archs: [gfx942, gfx950]
    apt: [g++]
    pip: [torch]
    index: https://example.com/simple
    env: {A: b}
    path: [/opt/bin]
    run: [touch /made]
    cpu: arm64
    toolchain: true
    epoch: 2
libraries:
  aiter:
    git: https://example.com/aiter
    pins:
      prebuilt: {ref: v1, reverts: bbbbbbb, patches: fix.patch, env: {C: d}, pip: extra, prebuild: true}
  deepgemm:
    pins:
      wheel: {wheel: "https://example.com/deep_gemm-1-py3-none-any.whl"}
      warm: {pypi: deep-gemm==1, format: wheel, warm: {shapes: {fp8_gemm: [{m: [1, 64], n: 128}]}}}
