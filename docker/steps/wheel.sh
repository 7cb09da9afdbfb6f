# Run the recipe's build.sh on a copy of the source. docs/libraries.md lists what it may rely on.
set -eu
. /kmatrix/steps/install.sh
add_wheels
export KMATRIX_OUT=/kmatrix-out/files PIP_NO_INDEX=1
PATH=/kmatrix/steps/bin:$PATH
# Copying thousands of headers is slow on an overlay. A prebuild writes too much for memory.
tree=/kmatrix-memory/src
[ "$KMATRIX_PREBUILD" = 0 ] || tree=/kmatrix-disk/src
rm -rf "$tree" "$KMATRIX_OUT"
mkdir -p "$KMATRIX_OUT" "$KMATRIX_BUILD_CACHE" "${tree%/*}"
cp -R /kmatrix/src "$tree"
cd "$tree"

# The tree has no .git. From this file, setuptools_scm derives the version that a checkout has.
if [ -n "$KMATRIX_DESCRIBE" ]; then
    untagged=$(sed -n 's/^fallback_version *= *"\([0-9.]*\)".*/\1/p' pyproject.toml 2>/dev/null) || true
    name=$(echo "$KMATRIX_DESCRIBE" | sed "s/^0\.0-/${untagged:-0.0}-/")
    rm -f .git_archival.txt
    printf 'node: %s\ndescribe-name: %s\n' "$KMATRIX_COMMIT" "$name" >.git_archival.txt
fi

/kmatrix/recipe/build.sh

set -- "$KMATRIX_OUT"/*.whl
if [ $# != 1 ] || [ ! -f "$1" ]; then
    echo "error: build.sh must leave exactly one wheel in \$KMATRIX_OUT" >&2
    exit 1
fi
cd /
rm -rf "$tree"
