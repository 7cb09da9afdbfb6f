# Run system.sh with more suites of the mirror that the image's own release comes from.
# They are known to apt during this step alone, so the image's later upgrades do not follow them.
set -eu
release=$(. /etc/os-release && echo "${VERSION_CODENAME:-sid}")
sources=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI) $(COMPONENT)' |
    awk -v release="$release" '$3 && ($1 == release || $1 ~ /^((old)?stable|testing|unstable|sid)$/)')
mirror=$(echo "$sources" | awk 'NR == 1 { print $2 }')
if [ -z "$mirror" ]; then
    echo "error: apt_suites: this image's apt has no mirror for its own release, $release" >&2
    exit 1
fi
components=$(echo "$sources" | awk -v mirror="$mirror" '$2 == mirror && !seen[$3]++ { print $3 }' | xargs)

list=/etc/apt/sources.list.d/kmatrix-suites.list
mkdir -p "${list%/*}"
while read -r suite; do
    # apt refuses one suite from two sources that name their keys in different ways.
    apt-get indextargets --no-release-info --format '$(RELEASE)' | grep -qxF "$suite" ||
        echo "deb $mirror $suite $components" >>"$list"
done </kmatrix/job/suites.txt
sh /kmatrix/steps/system.sh
rm -f "$list"
