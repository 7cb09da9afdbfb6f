"""Imports of packages that belong to another platform, such as CUDA-only ones on ROCm."""

import pytest

from kmatrix.errors import InputError

KERNEL = {"eng/kernel.py": "from .deep import x", "eng/deep.py": "import cutlass.cute"}
IMPORT = "from .kernel import x"


@pytest.fixture
def leaks(run):
    def find(new, old="", platform="rocm"):
        new, old = ({"eng/main.py": side} if isinstance(side, str) else side for side in (new, old))
        return run(KERNEL | new, "", engine_since=KERNEL | old, platform=platform).findings

    return find


@pytest.mark.parametrize(
    "body",
    [
        f"if platform.is_cuda() and x:\n  {IMPORT}",
        f"if not is_cuda():\n  return\n {IMPORT}",
        f"if is_rocm():\n  pass\n elif is_xpu():\n  pass\n else:\n  {IMPORT}",
        f"if TYPE_CHECKING or is_cuda():\n  {IMPORT}",
        f"if torch.version.cuda != None:\n  {IMPORT}",
        f"if has_cutedsl():\n  {IMPORT}",
        f"if find_spec('cutlass') is not None:\n  {IMPORT}",
        f"on_nv = is_cuda()\n if on_nv:\n  {IMPORT}",
        f"if wanted():\n  {IMPORT}\ndef wanted():\n return is_cuda() and y",
        f"if ENABLE_JIT_DEEPGEMM:\n  {IMPORT}",
        f"assert _is_cuda\n {IMPORT}",
        f"try:\n  {IMPORT}\n except ImportError:\n  pass",
    ],
)
def test_a_guarded_import_is_no_leak(body, leaks):
    assert leaks(f"def go():\n {body}") == ()


@pytest.mark.parametrize(
    "source",
    [
        f"def go():\n {IMPORT}",
        f"def go():\n if is_cuda_alike():\n  {IMPORT}",
        f"def go():\n if has_device_capability(90) or is_cuda():\n  {IMPORT}",
        f"def go():\n if tensor.is_cuda:\n  {IMPORT}",
        f"class A:\n def forward_cuda(self):\n  {IMPORT}",
        f"def go():\n try:\n  {IMPORT}\n except ImportError:\n  raise",
        "def go():\n importlib.import_module('eng.kernel')",
        IMPORT,
    ],
)
def test_a_new_unguarded_import_leaks_with_its_chain(source, leaks):
    (leak,) = leaks(source)
    assert (leak.kind, leak.symbol, leak.file) == ("platform-leak", "cutlass", "eng/main.py")
    assert leak.chain[1:] == ("eng/kernel.py:1", "eng/deep.py:1", "cutlass")
    assert leak.fails
    assert leaks(source, old=f"# moved\n{source}") == ()
    assert leaks(source, platform="cuda") == ()


def test_a_top_level_leak_is_reported_once_at_its_root(leaks):
    old = {"eng/main.py": "from . import util", "eng/util.py": ""}
    assert [f.file for f in leaks(old | {"eng/util.py": IMPORT}, old)] == ["eng/util.py"]


def test_a_module_that_only_the_other_platform_imports_may_do_as_it_likes(leaks):
    old = {"eng/main.py": "if is_cuda():\n from . import nv", "eng/nv.py": ""}
    assert leaks(old | {"eng/nv.py": f"def go():\n {IMPORT}"}, old) == ()
    assert leaks(old | {"eng/nv.py": IMPORT}, old) == ()


def test_a_module_named_for_the_other_platform_is_no_entry(leaks):
    assert leaks({"eng/nvidia/model.py": "def go():\n import cutlass"}) == ()
    assert len(leaks({"eng/common/model.py": "def go():\n import cutlass"})) == 1


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("eng/trtllm_moe.py", "def go(self):"),
        ("eng/main.py", "class FlashInferExperts:\n def go(self):"),
    ],
)
def test_code_named_for_the_other_platform_fails_only_by_losing_a_guard(file, header, leaks):
    new = {file: f"{header}\n  {IMPORT}"}
    assert [leak.fails for leak in leaks(new)] == [False]
    old = {file: f"{header}\n  if is_cuda():\n   {IMPORT}"}
    assert [leak.fails for leak in leaks(new, old)] == [True]


def test_a_function_with_the_name_of_a_tainted_module_is_no_leak(leaks):
    shadowing = {"eng/__init__.py": "from .safe import kernel", "eng/safe.py": "def kernel(): ..."}
    assert leaks(shadowing | {"eng/main.py": "from eng import kernel"}) == ()
    assert len(leaks({"eng/main.py": "from eng import kernel"})) == 1


def test_making_an_import_lazy_is_no_new_leak(leaks):
    assert leaks(f"def go():\n {IMPORT}", old=IMPORT) == ()


def test_rocm_packages_leak_onto_cuda(leaks):
    assert [f.symbol for f in leaks("import amdsmi", platform="cuda")] == ["amdsmi"]


def test_with_no_earlier_engine_a_leak_is_listed_and_does_not_fail(run):
    result = run("def go():\n import cutlass", "", platform="rocm")
    assert (len(result.findings), result.ok) == (1, True)


def test_an_unknown_platform(run):
    with pytest.raises(InputError, match="unknown platform 'tpu'"):
        run("", "", platform="tpu")


@pytest.mark.parametrize(
    ("caller", "fails"),
    [
        ("def go():\n run_cutedsl()", True),
        ("def go(wide):\n return {'kernel': run_cutedsl} if wide else None", True),
        ("def go():\n if backend != 'cutedsl':\n  return\n run_cutedsl()", False),
        ("def go():\n if is_cuda():\n  run_cutedsl()", False),
        ("def go():\n return run_cutedsl if is_cuda() else None", False),
        ("def go_flashinfer():\n run_cutedsl()", False),
        ("KERNELS = {'fast': run_cutedsl}", False),
    ],
)
def test_a_function_named_for_the_other_platform_leaks_through_its_callers(caller, fails, leaks):
    helpers = f"def _cutedsl():\n {IMPORT}\ndef run_cutedsl():\n _cutedsl()"
    new = {"eng/ops.py": helpers, "eng/main.py": f"from .ops import run_cutedsl\n{caller}"}
    assert [leak.fails for leak in leaks(new)] == [fails]


def test_a_new_module_that_cannot_be_imported_here_is_listed(leaks, run):
    for found in (leaks({"eng/model.py": IMPORT}), run(KERNEL, "", platform="rocm").findings):
        assert [(leak.symbol, leak.fails) for leak in found] == [("cutlass", False)]
