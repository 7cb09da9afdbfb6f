# Sourced by the offline stages: take out the base's copy of the library, to add the job's wheels.
. /kmatrix/job/env.sh
export KMATRIX_BUILD_CACHE=/kmatrix-cache
python3 /kmatrix/steps/replace.py $KMATRIX_OWNS
cd /
PATH=/kmatrix/recipe/standins:$PATH

add_wheels() {
    [ -s /kmatrix/job/wheels.txt ] || return 0
    # The base's constraints shaped which wheels these are; they must not forbid the pin itself.
    env -u PIP_CONSTRAINT /kmatrix/steps/bin/pip install --no-index --no-deps \
        --find-links /kmatrix/wheels -r /kmatrix/job/wheels.txt
}
