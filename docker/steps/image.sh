# Install the library and its requirements, and let the recipe do what a first import would.
set -eu
umask 022
. /kmatrix/steps/install.sh
install -D -m 644 /kmatrix/job/build.json /usr/share/kmatrix/build.json
scratch=$(mktemp -d)

warm() {
    [ -e /kmatrix/recipe/warm.sh ] || return 0
    HOME=$scratch TMPDIR=$scratch python3 -I -S /kmatrix/steps/watch.py /kmatrix/recipe/warm.sh
}

# Not beside other wheels: they may replace what warm.sh loads meanwhile.
if [ "${KMATRIX_WARM_EARLY:-}" = 1 ] && [ "$(wc -l </kmatrix/job/wheels.txt)" = 1 ]; then
    { add_wheels >&2 && touch "$scratch/.installed"; } | warm
    [ -e "$scratch/.installed" ]
else
    add_wheels
    warm </dev/null
fi
rm -rf "$scratch"
