"""Which libraries `kmatrix check` takes, at which versions, and what it says of the others."""

import pytest

from tests.gate.conftest import CODE
from tests.support.servers import free_port
from tests.support.workspace import write_files


def verdicts(ran):
    return {result["library"]: result["ok"] for result in ran.json["results"]}


def test_with_no_library_each_pin_is_checked(engine):
    ran = engine.check("--json")
    assert (ran.status, ran.json["ok"]) == (0, True)
    assert verdicts(ran) == {"deep_ep": True, "flash_mla": True}
    assert [each["pin"] for each in ran.json["results"]] == [
        f"requirements.txt:{n}" for n in (1, 2)
    ]
    engine.pin(deep_ep="v2")
    ran = engine.check()
    assert ran.status == 1 and "motor/__init__.py:2: bad-keyword" in ran.out
    assert [line.split()[:3] for line in ran.out.splitlines()[-3:]] == [
        ["failed", "deepep", "v2"],
        ["passed", "flashmla", "v1"],
        ["1", "failed,", "1"],
    ]


def test_a_library_that_the_engine_does_not_use_has_not_passed(engine):
    engine.write({CODE: "import deep_ep\n"})
    ran = engine.check()
    assert (ran.status, ran.out.splitlines()[2:]) == (0, ["1 passed, 1 unused"])


def test_what_the_engine_survives_is_counted_and_listed_only_on_request(engine):
    engine.write({CODE: "import deep_ep\nif hasattr(deep_ep, 'gone'):\n    deep_ep.gone()\n"})
    ran = engine.check()
    assert ran.status == 0 and "2 guarded" in ran.out and "gone" not in ran.out
    assert "missing-name (guarded) `deep_ep` has no `gone`" in engine.check("--verbose").out


def test_a_second_library_does_not_replace_the_first(engine):
    ran = engine.check("--library", "../DeepEP", "--library", "flashmla", "--json")
    assert (ran.status, verdicts(ran)) == (1, {"deep_ep": False, "flash_mla": True})


@pytest.mark.parametrize(("name", "ok"), [("deepep", True), ("deep_ep==latest", False)])
def test_one_library_by_its_name_has_the_document_of_one(engine, name, ok):
    document = engine.check("--library", name, "--json").json
    assert (document["library"], document["ok"]) == ("deep_ep", ok)


def test_each_platform_has_its_own_pin_and_stale_copies_are_named(engine):
    clone = f"git clone -b v2 file://{engine.workspace.folder.parent}/DeepEP"
    engine.write({"tools/rocm.sh": clone})
    assert engine.check().status == 0
    assert verdicts(engine.check("--platform", "rocm", "--json")) == {"deep_ep": False}
    engine.write({"tools/a.sh": clone, "tools/b.sh": clone})
    ran = engine.check()
    assert ran.status == 1 and "warning: the copies of the deepep pin disagree" in ran.err


def test_a_release_is_found_whatever_its_import_name(engine, index):
    for version, code in (("1.0", "def op(): ...\n"), ("1.1", ""), ("2.0rc1", "def op(): ...\n")):
        files = {"sgl_kernel/__init__.py": code, "flash_attn/__init__.py": ""}
        index.add_wheel("sglang_kernel", version, files)
    engine.workspace.env["PIP_INDEX_URL"] = index.url
    engine.pin(more="sglang-kernel==1.0+fork\nsgl-deep-gemm==7")
    engine.write({CODE: "+from sgl_kernel import op"})

    def check(*arguments):
        return engine.workspace.run("check", "--engine", "engine", "--json", *arguments)

    ran = check()
    assert (ran.status, verdicts(ran)["sgl_kernel"]) == (0, True)
    assert [each["source"] for each in ran.json["skipped"]] == ["sgl-deep-gemm==7"]
    assert "+fork, for which the index's sglang-kernel==1.0 stands in" in ran.json["warnings"][0]
    assert check("--engine-since", "HEAD").status == 3  # the change's own pin is not checked
    ran = check("--library", "sglang-kernel==latest", "--library", "sglang-kernel==1.0")
    results = [(each["source"], each["library"], each["ok"]) for each in ran.json["results"]]
    assert results == [
        ("sglang-kernel==1.1", "sgl_kernel", False),
        ("sglang-kernel==1.0", "sgl_kernel", True),
    ]


def test_a_subpackage_answers_only_for_its_own_names(engine, index):
    index.add_wheel("flash_attn_4", "4.0", {"flash_attn/cute/__init__.py": "def run(): ...\n"})
    engine.workspace.env["PIP_INDEX_URL"] = index.url
    engine.pin(more="flash-attn-4==4.0")
    engine.write({CODE: "from flash_attn.cute import run, gone\nfrom flash_attn.older import f\n"})
    ran = engine.workspace.run("check", "--engine=engine", "--library=flash-attn-4", "--json")
    assert [finding["symbol"] for finding in ran.json["findings"]] == ["flash_attn.cute.gone"]


def test_what_cannot_be_checked_is_named_with_its_reason(engine):
    def fetch(name):
        url = f"file://{engine.workspace.folder.parent}/{name}"
        return f"FetchContent_Declare(a GIT_REPOSITORY {url} GIT_TAG v1)\n"

    lists = "".join(map(fetch, ("FlashKDA", "FlashMLA", "o/NewKernels", "DeepEP")))
    requirements = "nvidia-cutlass-dsl==4.8.0\nnew-attn==1\nrequests==2"
    engine.write({"CMakeLists.txt": lists, "requirements.txt": requirements, CODE: "+import aiter"})
    ran = engine.check("--strict")
    assert ran.status == 0 and ran.out.splitlines()[0].split()[:2] == ["passed", "deepep"]
    assert ran.out.splitlines()[1:] == [
        "not checked (a package that is spread over several wheels): cutlass-dsl",
        "not checked (CMake compiles it into the engine, under other names): flashkda, flashmla",
        "not checked (not a known library): new-attn, o/NewKernels",
        "not checked (imported, with no pin): aiter",
        "1 passed, 6 not checked",
    ]
    left_out = engine.check("--json", "--platform", "cuda").json["left_out"]
    assert {each["library"]: each["pin"] for each in left_out}["flashkda"] == "CMakeLists.txt:1"
    assert "aiter" not in str(left_out)
    for form in ("github", "sarif"):
        assert "flashkda, flashmla" in engine.check("--format", form).out
    assert engine.check("--library", "flashmla", "--json").json["uses"] == 2
    assert "cannot read a package" in engine.check("--library", "cutlass-dsl").err
    engine.write({"CMakeLists.txt": fetch("FlashKDA")})
    assert engine.check().status == 3  # nothing was checked


def test_a_ref_that_its_repository_lacks_does_not_pass(engine):
    engine.pin(deep_ep="v9")
    ran = engine.check("--packages-only")
    assert ran.status == 3 and "has no tag or branch 'v9'" in ran.out


@pytest.mark.network
def test_a_pin_that_cannot_be_reached_is_skipped_and_never_passed(engine):
    engine.pin(more=f"git+http://127.0.0.1:{free_port()}/ROCm/aiter@v1")
    ran = engine.check("--json")
    assert (ran.status, ran.json["ok"], len(ran.json["results"])) == (3, False, 2)
    assert "cannot be reached" in ran.json["skipped"][0]["reason"]
    ran = engine.check("--packages-only", "--format", "github")
    assert ran.status == 0 and "aiter@v1 is skipped" in ran.out
    assert engine.check("--packages-only", "--strict").status == 3
    assert engine.check("--packages-only", "--library", "aiter").status == 3
    assert engine.check("--packages-only", "--platform", "rocm").status == 3  # nothing was checked


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--library", "flashinfer"], "the engine pins no library of that name"),
        (["--library", "aiter==latest"], "the engine does not pin it"),
        (["--since", "../DeepEP"], "need exactly one --library"),
        (["--platform", "rocm"], "pins no known kernel library"),
        (["--engine-since", "nowhere"], "'nowhere' is no source, and no ref"),
    ],
)
def test_bad_input_is_named(engine, arguments, said):
    ran = engine.check(*arguments)
    assert ran.status == 2 and said in ran.err


def test_a_git_ref_hides_old_findings_and_leaves_the_checkout_alone(engine):
    engine.repo.commit({CODE: "+flash_mla.old()", ".gitattributes": "python export-ignore"})
    engine.write({CODE: "+flash_mla.new()"})
    status = engine.repo.git("status", "--porcelain")
    ran = engine.check("--engine-since", "main", "--json")
    symbols = [f["symbol"] for each in ran.json["results"] for f in each["findings"]]
    assert symbols == ["flash_mla.new"]
    assert engine.repo.git("status", "--porcelain") == status
    subfolder = (
        "--engine",
        "engine/python",
        "--library",
        "../FlashMLA",
        "--library-package=flash_mla",
    )
    ran = engine.check(*subfolder, "--engine-since", "HEAD", "--json")
    assert [finding["symbol"] for finding in ran.json["findings"]] == symbols


def test_what_a_moved_pin_breaks_is_new(engine):
    engine.pin(deep_ep="v2")
    assert engine.check("--engine-since", "HEAD").status == 1
    engine.repo.commit()
    assert engine.check("--engine-since", "HEAD").status == 0


def test_with_no_earlier_pin_nothing_is_old(engine):
    write_files(engine.repo.path, {"requirements.txt": ""})
    engine.repo.commit()
    engine.pin(deep_ep="v2")
    ran = engine.check("--engine-since", "HEAD")
    assert ran.status == 1 and "every finding of deepep counts as new" in ran.err
