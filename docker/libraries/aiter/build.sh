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

# The wheel would pack a prebuild's objects and, in spring 2025, a copy of Composable Kernel.
printf '\nprune aiter/jit/build\n' >>MANIFEST.in

# pip would run setup.py twice, and each run copies Composable Kernel and compiles any prebuild.
# Its warnings are hundreds of pages, one for each folder of data.
setup() { python3 -W ignore "$@" --quiet bdist_wheel --dist-dir "$KMATRIX_OUT"; }
# Loading torch is half of the time. Only a prebuild uses it, though old commits import it anyway.
hidden='import runpy, sys; sys.modules["torch"] = None; runpy.run_path("setup.py", run_name="__main__")'
if [ "$KMATRIX_PREBUILD" = 0 ]; then
    export PREBUILD_KERNELS=0
    setup -c "$hidden" >/dev/null 2>&1 || setup setup.py
    exit
fi

# FlyDSL's kernels have their own pool of compilers, which ignores MAX_JOBS and takes 2 GB for each.
export AITER_FLYDSL_AOT_WORKERS="${AITER_FLYDSL_AOT_WORKERS:-$KMATRIX_JOBS}"
# Some commits pass their flags in the order of a set, and a module's key has them in order.
export PYTHONHASHSEED=0
setup "${0%/*}/prebuild.py"
# setup.py exits 0 when it leaves the prebuild out. `compile` finds any single module that is missing.
python3 -m zipfile --list "$KMATRIX_OUT"/*.whl | grep -q '^aiter/jit/[^/]*\.so ' || {
    echo "error: prebuild put no compiled module in the wheel" >&2
    exit 1
}
