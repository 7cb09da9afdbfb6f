#!/bin/sh
set -eu

# An sdist keeps csrc, hsa and 3rdparty in aiter_meta; setup.py wants them where git has them.
if [ ! -d csrc ] && [ -d aiter_meta/csrc ]; then
    mv aiter_meta/* .
    rm -rf aiter_meta
fi

# Without this, setup.py replaces the base's triton.
export AITER_USE_SYSTEM_TRITON=1
export BUILD_TARGET=rocm MAX_JOBS="$KMATRIX_JOBS"
# setup.py imports from the tree. That bytecode would go into the wheel, and differ in each build.
export PYTHONDONTWRITEBYTECODE=1
# An engine's image may set these. They would move the prebuilt modules, and fake the version.
unset AITER_JIT_DIR SETUPTOOLS_SCM_PRETEND_VERSION

if [ "$KMATRIX_PREBUILD" = 1 ]; then
    export PREBUILD_KERNELS="${PREBUILD_KERNELS:-1}"
    python3 -c 'import sys, torch; sys.exit(not torch.version.hip)' || {
        echo "error: prebuild needs a ROCm build of torch, and this base has none" >&2
        exit 1
    }
else
    export PREBUILD_KERNELS=0
fi

# pip would run setup.py twice, and each run copies Composable Kernel and compiles any prebuild.
# Its warnings are hundreds of pages, one for each folder of data.
setup() { python3 -W ignore "$@" --quiet bdist_wheel --dist-dir "$KMATRIX_OUT"; }
# Loading torch is half of the time. Only a prebuild uses it, though old commits import it anyway.
hidden='import runpy, sys; sys.modules["torch"] = None; runpy.run_path("setup.py", run_name="__main__")'
if [ "$KMATRIX_PREBUILD" = 1 ] || ! setup -c "$hidden" >/dev/null 2>&1; then
    setup setup.py
fi

# setup.py exits 0 when it leaves the prebuild out.
if [ "$KMATRIX_PREBUILD" = 1 ]; then
    python3 -m zipfile --list "$KMATRIX_OUT"/*.whl | grep -q '^aiter/jit/[^/]*\.so ' || {
        echo "error: prebuild put no compiled module in the wheel" >&2
        exit 1
    }
fi
