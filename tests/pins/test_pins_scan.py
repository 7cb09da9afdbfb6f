"""Each way of writing a pin, and the things that only look like one."""

import json
import tempfile
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from kmatrix import pins
from kmatrix.errors import InputError
from tests.support.workspace import write_files

AITER, GEMM = "https://github.com/ROCm/aiter.git", "https://github.com/deepseek-ai/DeepGEMM"
SHA, OTHER = "0123456789abcdef0123456789abcdef01234567", "fedcba9876543210fedcba9876543210fedcba98"


def scan(files):
    """Scan a tree of these files, with their common indentation removed."""
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), {name: dedent(text) for name, text in files.items()})
        return pins.scan(Path(folder), pins.libraries())


def refs(files):
    return [(pin.ref, pin.place) for pin in scan(files).pins]


def cloning(ref, more=""):
    """Return a Dockerfile that checks out AITER at `ref`."""
    return f"FROM a\nARG R={ref}\n{more}\nRUN git clone {AITER} && cd aiter && git checkout $R\n"


SCRIPTS = {
    "checkout": f"git clone --recursive {AITER}\ncd aiter\ngit checkout -f v1",
    "variables": f'U={AITER}; R="v1"\nD=$(mktemp -d)\ngit clone "$U" "$D/a"; pushd "$D/a"\n'
    'git checkout "${R}"',
    "branch": f"git clone --depth 1 -b v1 {AITER}",
    "branch=": f"git clone {AITER} --branch=v1 elsewhere",
    "branch, then checkout": f"git clone -b release {AITER}; git -C aiter checkout --detach v1",
    "fetch": f"git init a; cd a; git remote add origin {AITER}\ngit fetch --depth 1 origin v1\n"
    "git checkout FETCH_HEAD",
    "reset": f"sudo git clone {AITER} /src; (cd /src; git reset --hard v1); git checkout other",
    "new branch": f"git clone {AITER}; cd aiter; git checkout -b mine origin/v1",
    "default": f'R="${{R:-v1}}"\npip install "git+{AITER}@${{R}}#egg=aiter"',
    "assigned default": f': "${{R:=v1}}"\nuv pip install "aiter @ git+{AITER}@$R"',
    "function": f'get() {{ local url=$1; git clone "$url" "$2"; cd "$2"; git checkout "$3"; }}\n'
    f"get https://example.com/other/tool tool v9\nget {AITER} a v1",
    "uncalled function": f"install() {{ git clone -b v1 {AITER}; }}",
    "wrapper": f'retry() {{ "$@" || "$@"; }}\nretry git clone -b v1 {AITER}',
    "sh -c": f'R=v1\ndocker exec ci bash -c "git clone {AITER} && cd aiter && git checkout $R"',
    "heredoc": f"bash <<EOF\ngit clone -b v1 {AITER}\nEOF",
    "hard to parse": 'A="${A:-gfx942;gfx950}"\n'
    'if [[ "$A" =~ ^(.*)"["(.*)"] && ["(.*)"]"$ ]]; then\n'
    f"  read -ra B <<< ${{BASH_REMATCH[2]}}\nfi\ngit clone -b v1 {AITER}",
    "array": f'FLAGS=(--depth 1 # quick\n --branch v1)\ngit clone "${{FLAGS[@]}}" {AITER}',
    "archive": "curl -L https://github.com/ROCm/aiter/archive/refs/tags/v1.tar.gz | tar xz",
    "mirror": 'git clone -b v1 "https://${HOST}/ROCm/aiter.git"',
    "ssh": "git clone -b v1 git@github.com:ROCm/aiter.git",
    "inherited clone": "cd /workspace/aiter && git fetch origin && git checkout v1",
    "overwritten": f"R=v0\nR=v1\ngit clone -b $R {AITER}",
    "beside others": f"git clone {AITER}; git clone https://example.com/a/b; cd b\n"
    "git checkout v7; cd ../aiter; git checkout v1; git checkout v3 -- a; git checkout .\n"
    "git fetch origin pull/1/head; git cherry-pick FETCH_HEAD; git revert 8d581370b",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
@pytest.mark.parametrize("file", ["tools/get.sh", "Dockerfile"])
def test_a_script_is_followed_to_the_checkout(script, file):
    if file == "Dockerfile":
        if script == SCRIPTS["uncalled function"]:  # nothing can source a RUN, so call it
            script += "\ninstall"
        script = f"FROM a\nRUN --mount=type=cache,target=/c <<'SH'\n{script}\nSH\n"
    (pin,) = scan({file: script}).pins
    assert (pin.library, pin.repository, pin.ref) == ("aiter", "ROCm/aiter", "v1")
    assert script[pin.span.start : pin.span.end] == "v1"
    assert "v1" in script.splitlines()[pin.line - 1]


@pytest.mark.parametrize(
    "files",
    [
        {"a.sh": f"# git clone -b v1 {AITER}\necho 'git clone -b v1 {AITER}'"},
        {"a.sh": f"cat <<EOF\ngit clone -b v1 {AITER}\nEOF"},
        {"a.sh": f'git clone {AITER}; cd aiter; git checkout "$(grep REF file)"'},
        {"a.sh": "git clone -b v1 https://example.com/a/waiter; pip uninstall amd-aiter==1"},
        {"Dockerfile": "FROM a\nARG AITER_COMMIT=abc1234\nARG AITER_ROCM_ARCH=gfx942"},
        {"README.md": f"git clone -b v1 {AITER}", "recipe.yaml": f"a: pip install git+{AITER}@v1"},
        {"requirements.txt": "# amd-aiter==1.0\namd-aiter>=0.1\naiter-tools==2\namd-aiter==1.*"},
        {"PKG-INFO": "Name: a\n\nRequires-Dist: amd-aiter==1.0"},
        {"a.cmake": f"#[[\nFetchContent_Declare(a GIT_REPOSITORY {GEMM} GIT_TAG v1)\n]]"},
        {"result.json": '{"aiter": {"version": "1.0"}, "aiter_commit": "abc1234"}'},
    ],
)
def test_what_fetches_nothing_is_no_pin(files):
    assert refs(files) == []


def test_a_global_arg_reaches_a_stage_and_the_line_is_where_it_is_written():
    dockerfile = f"""\
        ARG REF="v1"
        ARG URL={AITER}
        ARG AITER_OLD_COMMIT=abc1234
        FROM a AS base
        WORKDIR /app
        FROM base AS build
        ARG REF
        ARG URL
        RUN git clone --recursive \\
          # a comment, and then a blank line

            ${{URL}}
        WORKDIR aiter
        RUN ["git", "checkout", "v2"]
        FROM base
        ARG REF
        ENV WHERE /src
        RUN git clone {AITER} $WHERE && cd /src && git checkout ${{REF}}
        ADD {GEMM}.git#v3 /gemm
    """
    found = refs({"docker/x.Dockerfile": dockerfile})
    assert [(ref, int(place.split(":")[1])) for ref, place in found] == [
        ("v1", 1),
        ("v2", 14),
        ("v3", 19),
    ]


def test_a_clone_belongs_to_its_stage_and_to_those_built_on_it():
    dockerfile = f"""\
        FROM a AS base
        RUN git clone {GEMM} gemm
        FROM base AS one
        RUN git clone -b v1 {AITER}
        FROM base AS two
        RUN git clone {AITER} && git -C aiter checkout v2 && git -C gemm checkout v3
    """
    assert [ref for ref, _ in refs({"Dockerfile": dockerfile})] == ["v1", "v2", "v3"]


def stages(first, second, third):
    """Return a Dockerfile with two stages for gfx942 and one for gfx950, at these refs."""
    return f"""\
        ARG GPU=gfx950
        FROM a AS gfx942
        ENV DEFAULT="{first}"
        FROM b AS gfx942-rocm720
        ENV DEFAULT="{second}"
        FROM c AS gfx950
        ENV DEFAULT="{third}"
        FROM ${{GPU}}
        ARG COMMIT=""
        ENV COMMIT="${{COMMIT:-${{DEFAULT}}}}"
        RUN git clone {AITER} && cd aiter && git checkout -f ${{COMMIT}}
    """


def test_stages_for_one_gpu_must_agree_and_another_gpus_need_not():
    found = scan({"Dockerfile": stages(SHA, SHA[:7], OTHER)})
    assert [(pin.line, *pin.archs) for pin in found.pins] == [
        (3, "gfx942"),
        (5, "gfx942"),
        (7, "gfx950"),
    ]
    assert not found.conflicts
    assert found.choose("aiter", ["gfx942"]).ref == SHA
    with pytest.raises(InputError, match="disagree"):
        found.choose("aiter", ["gfx942", "gfx950"])
    with pytest.raises(InputError, match="does not pin"):
        found.choose("aiter", ["gfx90a"])
    (conflict,) = scan({"Dockerfile": stages(SHA, OTHER, OTHER)}).conflicts
    assert [pin.line for pin in conflict.pins] == [3, 5]


@pytest.mark.parametrize(
    ("name", "other", "disagree"),
    [
        ("Dockerfile.b", cloning(SHA[:8].upper()), False),
        ("Dockerfile.b", cloning(OTHER), True),
        ("Dockerfile.b", cloning("v1"), True),
        ("Dockerfile.gfx1250", cloning(OTHER), False),
        ("Dockerfile.mi300x", cloning(OTHER), True),
        ("Dockerfile.navi", cloning(OTHER, "ENV AITER_ROCM_ARCH=gfx1201"), False),
        ("b.sh", f"git clone {AITER}", False),
        ("b.sh", f"git clone -b {OTHER} {AITER}", True),
        ("b.sh", f'if [ "$A" = gfx1250 ]; then git clone -b v1 {AITER}; fi', False),
        ("b.sh", f'if [ "$A" != gfx1250 ]; then git clone -b v1 {AITER}; fi', True),
        ("b.sh", f"R={SHA}; case $A in gfx1250) R=v1;; esac; git clone -b $R {AITER}", False),
        ("b.sh", f"R={OTHER}; docker build --build-arg AITER_COMMIT=$R .", True),
        ("requirements.txt", "amd-aiter==0.1.7", False),
    ],
)
def test_which_differences_are_conflicts(name, other, disagree):
    first = cloning(SHA, "ENV AITER_ROCM_ARCH=gfx942;gfx950").replace(" R=", " AITER_COMMIT=")
    found = scan({"Dockerfile.a": first.replace("$R", "$AITER_COMMIT"), name: other})
    assert len(found.pins) >= 2
    assert bool(found.conflicts) == disagree


def test_one_tag_in_two_forks_is_a_conflict_and_one_sha_is_not():
    for ref, count in (("v1", 1), (SHA, 0)):
        files = {"Dockerfile": cloning(ref), "b.Dockerfile": cloning(ref).replace("ROCm", "fork")}
        assert len(scan(files).conflicts) == count


def test_a_value_is_followed_into_a_script_and_to_the_files_that_repeat_it():
    script = f"""\
        . "$(dirname "$0")/versions.env"
        while [ $# -gt 0 ]; do case $1 in --ref) REF="$2";; --out) OUT=$2;; esac; shift 2; done
        git clone {GEMM} src; cd src; git checkout "$REF"
    """
    files = {
        "tools/get.sh": script,
        "tools/versions.env": "# DeepGEMM\nREF=v1",
        "Dockerfile": "FROM a\nARG DEEPGEMM_PIN=v2\nCOPY tools/get.sh /tmp/\n"
        'RUN /tmp/get.sh --out /x ${DEEPGEMM_PIN:+--ref "$DEEPGEMM_PIN"} || true',
        "versions.json": json.dumps({"variable": {"DEEPGEMM_PIN": {"default": "v3"}}}, indent=1),
        "bake.hcl": 'variable "DEEPGEMM_PIN" {\n  default = "v4"\n}',
    }
    found = scan(files)
    assert sorted((pin.ref, pin.place) for pin in found.pins) == [
        ("v1", "tools/versions.env:2"),
        ("v2", "Dockerfile:2"),
        ("v3", "versions.json:4"),
        ("v4", "bake.hcl:2"),
    ]
    assert {pin.repository for pin in found.pins} == {"deepseek-ai/DeepGEMM"}
    assert [len(conflict.pins) for conflict in found.conflicts] == [4]


def test_cmake_pairs_each_tag_with_the_repository_of_its_own_branch():
    lists = f"""\
        if("${{CUDA}}" VERSION_EQUAL "12.8")  # (sic
          set(REPO "https://github.com/sgl-project/DeepGEMM")
          set(TAG "blackwell")
        else()
          set(REPO {GEMM})
          SET(TAG {SHA} CACHE STRING "")
        endif()
        include(fetch.cmake)
    """
    fetch = 'FetchContent_Declare(deepgemm GIT_REPOSITORY ${REPO} GIT_TAG "${TAG}")'
    found = scan({"CMakeLists.txt": lists, "fetch.cmake": fetch})
    assert [(pin.repository, pin.ref, pin.line) for pin in found.pins] == [
        ("sgl-project/DeepGEMM", "blackwell", 3),
        ("deepseek-ai/DeepGEMM", SHA, 6),
    ]
    assert not found.conflicts


def test_a_release_is_one_pin_in_every_form_and_beside_its_tag():
    wheel = "https://example.com/v${V}/sgl_deep_gemm-${V}+cu129-py3-none-any.whl"
    files = {
        "a.dist-info/METADATA": 'Name: a\nRequires-Dist: sgl-deep-gemm==0.1.0; extra == "x"\n',
        "python/pyproject.toml": 'dependencies = [\n  "sgl_deep_gemm == 0.1",  # "amd-aiter==2"\n]',
        "requirements/cuda.txt": "sgl-deep-gemm[x]==0.1.0+cu129 \\\n  --hash=sha256:0",
        "Dockerfile": f'FROM a\nARG V=0.1.0\nRUN pip install "{wheel}"',
        "build.sh": "V=0.1.0\ngit clone -b v$V https://github.com/sgl-project/DeepGEMM",
    }
    found = scan(files)
    assert len(found.pins) == 5 and not found.conflicts
    assert {pin.repository for pin in found.pins} == {"sgl-project/DeepGEMM"}
    for name, text in files.items():
        assert scan(files | {name: text.replace("0.1", "0.2")}).conflicts


def test_json_objects_and_a_clone_that_is_not_pinned():
    files = {
        "deps.json": json.dumps([{"url": GEMM, "commit": SHA}, {"url": "a/b", "commit": OTHER}]),
        "Dockerfile": "FROM a\nARG U=https://user:secret@example.com/me/ater\nRUN git clone $U",
    }
    assert scan(files).to_json() == {
        "pins": [
            {"library": "aiter", "repository": "me/ater", "ref": None}
            | {"file": "Dockerfile", "line": 3, "kind": "git", "archs": []}
            | {"platform": "rocm", "ignored": None},
            {"library": "deepgemm", "repository": "deepseek-ai/DeepGEMM", "ref": SHA}
            | {"file": "deps.json", "line": 1, "kind": "git", "archs": []}
            | {"platform": "cuda", "ignored": None},
        ],
        "conflicts": [],
        "unread": [],
        "warnings": [],
        "passed_over": {},
        "unknown": {},
    }


# Fragments of each kind of file, to be joined at random.
NOISE = [
    *"\"'`\\\n\r\t (){}[]<>|&;#$=:,@é",
    *("${", "$(", ":-", ":+", "<<E\n", "\nE\n", "\\\n", "R", "$R"),
    *("if ", "then ", "fi", "case ", " in ", "esac", "f() ", "f ", "sh -c ", "cd ", "popd", "-b "),
    *("git ", "git clone ", "git checkout ", "git fetch ", "pip install ", "git+", AITER, "v1"),
    *("\nFROM ", "\nARG ", "\nENV ", "\nRUN ", "\nWORKDIR ", "\nADD ", "set(", "if(", "else("),
    *("GIT_REPOSITORY ", "GIT_TAG ", "amd-aiter==1", '"commit":', '"AITER_REF":', "./a.sh "),
]
# Each of these files has one pin, of the version 1.5.
PINNED_FILES = {
    "a.sh": f'V=1.5\ngit clone {AITER}\ncd aiter\ngit checkout "v${{V}}"\n',
    "Dockerfile": f"FROM a\nARG AITER_REF=v1.5\nRUN git clone \\\n -b $AITER_REF {AITER}\n",
    "a.cmake": f"set(V 1.5)\nFetchContent_Declare(a GIT_REPOSITORY {AITER} GIT_TAG v${{V}})\n",
    "a.json": json.dumps({"repo": AITER, "commit": "v1.5"}, indent=1),
    "a.hcl": 'variable "AITER_REF" {\n  default = "v1.5"\n}\n',
    "pyproject.toml": 'dependencies = [\n  "amd-aiter==1.5",\n]\n',
    "requirements.txt": f"torch\naiter @ git+{AITER}@v1.5\n",
    "action.yml": "runs:\n  steps:\n    - env: {V: '1.5'}\n      run: |\n"
    "        pip install amd-aiter==${{ env.V }}\n",
    "uv.lock": '[[package]]\nname = "amd-aiter"\nversion = "1.5"\n',
    "b.py": f'ALL = {{\n    "a": ("{AITER}", "v1.5"),\n    "b": "x%s" % "y" + "z",\n}}\n',
    "a.py": 'AITER_VERSION = "1.5"\nNEEDS = f"amd-aiter=={AITER_VERSION}"\n',
}


def noise(max_size):
    return st.lists(st.sampled_from(NOISE), max_size=max_size).map("".join)


def scan_and_check_places(files):
    """Scan the files, check each pin's span and line against their bytes, and return the pins."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_bytes(text.encode())
        found = pins.scan(Path(folder), pins.libraries()).pins
    for pin in found:
        content = files[pin.file].encode()
        assert pin.line == content[: pin.span.start].count(b"\n") + 1
        if pin.ref:
            written = content[pin.span.start : pin.span.end].decode("latin-1")
            before, after = pin.around
            ref = pin.ref.rpartition("==")[2] if pin.kind == "pypi" else pin.ref
            assert before + written + after == ref
    return found


def test_each_of_the_files_that_get_noise_has_its_pin_without_it():
    found = scan_and_check_places(PINNED_FILES)
    assert sorted(pin.file for pin in found) == sorted(PINNED_FILES)


@given(st.lists(st.tuples(st.integers(0, 100), noise(3)), min_size=1, max_size=3))
@example([(0, "# é\r\n")])  # a character of two bytes before every pin
@example([(4, "\\\n")])  # a continued line inside the shell's assignment
def test_each_pin_stands_where_it_is_said_to(insertions):
    """Each insertion puts noise into every file, that many percent of the way through it."""
    files = dict(PINNED_FILES)
    for percent, inserted in insertions:
        for name, text in files.items():
            at = len(text) * percent // 100
            files[name] = text[:at] + inserted + text[at:]
    # If noise spoils every pin, nothing was checked. Hypothesis fails if that is common.
    assume(scan_and_check_places(files))


@given(noise(60))
def test_any_text_is_read_without_an_error(text):
    scan_and_check_places(dict.fromkeys(PINNED_FILES, f"# aiter\n{text}"))


def test_an_engine_with_nothing_to_compare_is_no_agreement(workspace):
    pinned = "pip install git+https://github.com/deepseek-ai/DeepGEMM@1111111"
    write_files(workspace.folder, {"ours/install.sh": pinned, "engine/install.sh": "true"})
    ran = workspace.run("pins", "scan", "ours", "--engine", "engine")
    assert (ran.status, "no pins that can be compared" in ran.err) == (2, True)
