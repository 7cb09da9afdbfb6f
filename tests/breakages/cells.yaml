# `kmatrix build`: each form is a pin of the tiny library, and all are built in one run.
# `pin` adds to the pin. engine/ is an engine that it serves. The base has what `given` installs.
given:
  packages:
    flydsl==0.2.4: {flydsl/__init__.py: "", flydsl/expr/__init__.py: "", flydsl/expr/buffer_ops.py: ""}
    flydsl==0.3.1: {flydsl/__init__.py: "", flydsl/expr/__init__.py: ""}
    triton==3.3.0:
      triton/__init__.py: ""
      triton/compiler/code_generator.py: "def ast_to_ttir(): ..."
    torch==2.9.0:
      torch/include/c10/hip/HIPException.h: "#define C10_CUDA_KERNEL_LAUNCH_CHECK() 0\n"
      torch/__init__.py: |
        import os, sys
        if os.environ.get("HIP_VISIBLE_DEVICES") == "-1":
            print("agent.cpp:608] Check failed: invalid HIP_VISIBLE_DEVICES index -1", file=sys.stderr)
            os.abort()
  base:
    pip: [flydsl==0.2.4, triton==3.3.0, torch==2.9.0]
    run:
      - ln -s /usr/local/lib/python3*/site-packages/torch /opt/torch
      - mkdir -p /opt/cuda/include/cccl/cuda/std && touch /opt/cuda/include/cccl/cuda/std/utility
      - mkdir -p /opt/venv/lib && gcc -shared -xc /dev/null -o /opt/venv/lib/libamdhip64.so.7
reports:
  https://github.com/ROCm/aiter/issues/2864:
    kind: build
    what: AITER uses a macro that only some versions of torch have
    check: build
    says: [C10_HIP_KERNEL_LAUNCH_CHECK]
    slow: true
    both:
      extra.sh: gcc -c -I/opt/torch/include launch.c
    broken:
      launch.c: |
        #include <c10/hip/HIPException.h>
        int launch(void) { return C10_HIP_KERNEL_LAUNCH_CHECK(); }
    mended:
      launch.c: |
        #include <c10/hip/HIPException.h>
        int launch(void) { return C10_CUDA_KERNEL_LAUNCH_CHECK(); }

  https://github.com/sgl-project/sglang/pull/13092:
    kind: build
    what: a variable for gfx950 was set in a build for gfx942
    check: build
    says: [mfma_scale_f4]
    slow: true
    both:
      extra.sh: gcc -c -D"__${TINY_ARCHS}__" -DSCALED="$AITER_MXFP4_MOE_SF" moe.c
      moe.c: |
        #ifdef __gfx950__
        int mfma_scale_f4(void);
        #endif
        #if SCALED
        int (*kernel)(void) = mfma_scale_f4;
        #endif
    broken: {pin: {env: {AITER_MXFP4_MOE_SF: 1}}}
    mended: {pin: {env: {AITER_MXFP4_MOE_SF: 0}}}

  https://github.com/deepseek-ai/DeepGEMM/pull/174:
    kind: build
    what: CUDA 13 moved the headers that DeepGEMM includes
    check: build
    says: ["cuda/std/utility: No such file or directory"]
    slow: true
    both:
      api.c: "#include <cuda/std/utility>\n"
    broken: {extra.sh: gcc -c -I/opt/cuda/include api.c}
    mended: {extra.sh: gcc -c -I/opt/cuda/include -I/opt/cuda/include/cccl api.c}

  https://github.com/ROCm/rocm-libraries/pull/10631:
    kind: build
    what: a newer base aborts on `HIP_VISIBLE_DEVICES=-1`, which AITER's build ran with
    check: build
    says: [invalid HIP_VISIBLE_DEVICES, Aborted]
    both:
      tiny/__init__.py: +import torch
      extra.sh: python3 -c 'import torch; print("compiled ahead of time")'
    broken: {pin: {env: {HIP_VISIBLE_DEVICES: "-1"}}}
    mended: {pin: {env: {HIP_VISIBLE_DEVICES: "99"}}}

  https://github.com/ROCm/aiter/pull/220:
    kind: dependency
    what: AITER imports an internal that newer Triton lacks
    check: imports
    says: ["cannot import name 'kernel_suffix' from 'triton.compiler.code_generator'"]
    slow: true
    broken: {tiny/__init__.py: +from triton.compiler.code_generator import kernel_suffix}
    mended: {tiny/__init__.py: +from triton.compiler.code_generator import ast_to_ttir}

  https://github.com/sgl-project/sglang/pull/35810:
    kind: dependency
    what: a newer AITER brings a FlyDSL without a module that SGLang uses
    check: contract
    says: ["`flydsl.expr` has no `buffer_ops`"]
    slow: true
    both:
      requires.txt: flydsl==0.3.1
    broken: {engine/sglang/__init__.py: "import tiny\nfrom flydsl.expr import buffer_ops"}
    mended: {engine/sglang/__init__.py: "import tiny\nfrom flydsl import expr"}

  https://github.com/ROCm/aiter/issues/2787:
    kind: packaging
    what: a wheel lacks a module that vLLM uses, and needs a package that it does not declare
    check: imports, contract
    caveat: >-
      Two of the report's four gaps. Its fallback to JAX runs only where Triton finds no driver,
      and the checks give Triton a stand-in for one.
    says: ["No module named 'einops'", "there is no module `tiny.unified_attention`"]
    slow: true
    both:
      engine/vllm/__init__.py: |
        def attend():
            from tiny.unified_attention import unified_attention
            from tiny.rope import rope
    broken:
      tiny/attention/unified_attention.py: &unified "def unified_attention(): ..."
      tiny/rope.py: "import einops\ndef rope(): ..."
    mended:
      tiny/unified_attention.py: *unified
      tiny/rope.py: "def rope(): ..."

  https://github.com/ROCm/legacy-rocm-build/issues/5788:
    kind: JIT
    what: the module that AITER builds on import does not link in a ROCm that pip installed
    check: imports
    says: [cannot find -lamdhip64]
    both:
      tiny/warm.py: import tiny
      tiny/core.c: "int core;\n"
      tiny/jit.py: &jit |
        import ctypes, importlib, os, subprocess, tempfile
        HERE = os.path.dirname(__file__)
        def build(*flags):
            folder = HERE if os.access(HERE, os.W_OK) else tempfile.mkdtemp()
            command = ["gcc", "-shared", f"{HERE}/core.c", *flags, "-o", f"{folder}/core.so"]
            try:
                subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True)
            except subprocess.CalledProcessError as error:
                raise RuntimeError(f"Error building extension: {error.output.decode()}") from error
        def load(failure, *flags):
            try:
                os.path.exists(f"{HERE}/core.so") or importlib.import_module("tiny.module_core")
            except ModuleNotFoundError:
                try:
                    build(*flags)
                except Exception as error:
                    raise failure("build [module_core] failed") from error
            return ctypes.CDLL(f"{HERE}/core.so")
    broken:
      tiny/__init__.py: "+from tiny.jit import load; load(SystemExit, '-L/opt/venv/lib', '-lamdhip64')"
    mended:
      tiny/__init__.py: "+from tiny.jit import load; load(SystemExit, '-L/opt/venv/lib', '-l:libamdhip64.so.7')"

  https://github.com/Dao-AILab/flash-attention/issues/2580:
    kind: JIT
    what: AITER's core module does not compile on import, and the package hides the error
    check: imports
    says: [has no attribute 'scale', "hip/hip_runtime.h: No such file or directory"]
    both:
      tiny/warm.py: import tiny
      tiny/jit.py: *jit
      tiny/__init__.py: |
        import enum
        Mode = enum.IntEnum("Mode", {"Fast": 0})
        try:
            from tiny.jit import load
            load(RuntimeError)
            from tiny.ops import scale
        except (ImportError, RuntimeError):
            pass
    broken: {tiny/core.c: "#include <hip/hip_runtime.h>\n"}
    mended: {tiny/core.c: "int core;\n"}

  https://github.com/ROCm/aiter/issues/1367:
    kind: JIT
    what: a kernel's module compiles for an added GPU, with the kernel itself left undefined
    check: compile
    caveat: >-
      Only for a kernel that the recipe compiles. The shipped one does not compile this one,
      Composable Kernel's RMSNorm, so there it takes `prebuild: true` and fails `linkage`.
    says: ["undefined symbol: ck_tile::kentry()"]
    both:
      tiny/ops.py: |
        +def compile_kernel(arch):
            import subprocess
            source = Path(__file__).with_name("rmsnorm.c")
            subprocess.run(["gcc", "-shared", "-fPIC", f"-D__{arch}__", source, "-o", "m.so"], check=True)
            return Path("m.so").absolute()
      tiny/rmsnorm.c: |
        __attribute__((section(".hip_fatbin"))) char code[] = "hipv4-amdgcn-amd-amdhsa--gfx942";
        void _ZN7ck_tile6kentryEv(void);
        void rmsnorm(void) { _ZN7ck_tile6kentryEv(); }
    broken: {tiny/rmsnorm.c: "+#if __gfx950__\nvoid _ZN7ck_tile6kentryEv(void) {}\n#endif"}
    mended: {tiny/rmsnorm.c: "+#if __gfx950__ || __gfx942__\nvoid _ZN7ck_tile6kentryEv(void) {}\n#endif"}

  https://github.com/ROCm/aiter/pull/3706:
    kind: JIT
    what: AITER's prebuild leaves out one family of kernels, which compile on the first request
    check: null
    caveat: >-
      Both images work, and nothing says which kernels a prebuild ought to hold. On a GPU, a pin's
      [`warm`](../how-to/precompile-kernels.md) proves that the shapes it lists compile nothing.
    slow: true
    both:
      pin: {prebuild: true}
      extra.sh: "cp tiny/libtiny.so tiny/module_rmsnorm.so\n"
    mended: {extra.sh: +cp tiny/libtiny.so tiny/pa_ps.so}
