#!/bin/sh
# AITER's first import compiles a module into its own folder, which only root may write.
set -u
python3 "${0%/*}/first_import.py"
status=$?

jit=$(python3 -c 'import importlib.util as u; print(u.find_spec("aiter").submodule_search_locations[0])')/jit
[ -d "$jit" ] || exit 1
# A lock left in build/ hangs every later import, and root's files in /tmp stop every other user.
rm -rf "$jit/build" /tmp/*tuned*.csv /tmp/aiter_configs
# A user who cannot write here gets kernels compiled into ~/.aiter, where AITER never imports them.
install -d -m 1777 "$jit" "$jit/build" "$AITER_ROOT_DIR" "$AITER_ROOT_DIR/build"
# AITER points FlyDSL here if the folder exists. FlyDSL opens a lock for writing even to read.
if grep -qs flydsl_cache "$jit/../__init__.py"; then
    mkdir -p "$jit/flydsl_cache"
    find "$jit/flydsl_cache" -type d -exec chmod 1777 {} + -o -name '*.lock' -exec chmod 666 {} +
fi
exit $status
