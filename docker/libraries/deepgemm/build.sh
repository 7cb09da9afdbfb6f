#!/bin/sh
set -eu

# Without this, setup.py downloads a release's wheel in place of this commit.
export DG_FORCE_BUILD=1 MAX_JOBS="$KMATRIX_JOBS"
# setup.py would write these into the wheel as defaults. A pin's `env` still reaches the image.
unset DG_JIT_CACHE_DIR DG_JIT_PRINT_COMPILER_COMMAND DG_SKIP_CUDA_BUILD
export CFLAGS="${CFLAGS:-} -g0" CXXFLAGS="${CXXFLAGS:-} -g0"
# Commits of mid-2025 link libcuda, and some misspell the folder of its stub.
export LIBRARY_PATH="${CUDA_HOME:-/usr/local/cuda}/lib64/stubs${LIBRARY_PATH:+:$LIBRARY_PATH}"

if [ -d /usr/lib/ccache ]; then
    export PATH="/usr/lib/ccache:$PATH" CCACHE_DIR="$KMATRIX_BUILD_CACHE/ccache"
    export CCACHE_COMPILERCHECK=content CCACHE_MAXSIZE=2G
fi

# The version ends in the short SHA, which setup.py asks git for. The tree has no .git.
if [ -n "$KMATRIX_COMMIT" ]; then
    answers=$(mktemp -d)
    cat >"$answers/git" <<'END'
#!/bin/sh
case $1 in
rev-parse) printf '%.7s\n' "$KMATRIX_COMMIT" ;;
status) ;;
*) exit 1 ;;
esac
END
    chmod +x "$answers/git"
    PATH=$answers:$PATH
fi

# pip would run setup.py twice, and each run imports torch.
python3 "${0%/*}/reuse_stubs.py" --quiet bdist_wheel --dist-dir "$KMATRIX_OUT"
