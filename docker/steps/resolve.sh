# Ask pip what it would add here. Wheels only: an sdist would run its own code while online.
set -eu
# When an index refuses a page, pip prints that no version fits. Only its log has the cause.
export PIP_LOG=/tmp/pip.log
trap '[ $? = 0 ] || grep -so "Could not fetch URL .*" "$PIP_LOG" >&2' EXIT
mkdir -p /kmatrix-out/files
/kmatrix/steps/bin/pip install --dry-run --only-binary :all: --report /tmp/report.json \
    -r /kmatrix/job/requirements.txt -c /kmatrix/job/constraints.txt
python3 - >/kmatrix-out/files/packages.txt <<'PYTHON'
import json

for item in json.load(open("/tmp/report.json"))["install"]:
    name, version = item["metadata"]["name"], item["metadata"]["version"]
    print(f"{name} @ {item['download_info']['url']}" if item["is_direct"] else f"{name}=={version}")
PYTHON
if [ "$KMATRIX_DOWNLOAD" = 1 ] && [ -s /kmatrix-out/files/packages.txt ]; then
    /kmatrix/steps/bin/pip download --no-deps --only-binary :all: \
        --dest /kmatrix-out/files -r /kmatrix-out/files/packages.txt
fi
