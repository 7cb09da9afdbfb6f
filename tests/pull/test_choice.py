"""Which published image `pull` chooses for a machine, and the reasons that it gives."""

import io
from dataclasses import replace

import pytest
from hypothesis import event, given
from hypothesis import strategies as st

from kmatrix.errors import InputError
from kmatrix.host.gpus import Gpu
from kmatrix.pull import explain, nvidia
from kmatrix.pull.choice import PullRequirements, choose
from kmatrix.pull.engines import WantedEngine
from kmatrix.pull.target import Target, named_gpu
from kmatrix.records import NoImageReason
from kmatrix.records.summary import EngineSummary
from tests.support.sample_cards import NEEDS_13_2, OLD_VLLM, VLLM, card, remote

PUBLISHED = remote()


def requirements(gpu, driver=None, engine=None, cpu=None, **more):
    target = Target.describe([], gpu, cpu or (None if "GH" in gpu else "amd64"), driver)
    return PullRequirements(target, engine and WantedEngine.parse(engine, [VLLM, OLD_VLLM]), **more)


def chosen(wanted, cards=PUBLISHED):
    best = choose(cards, wanted).best
    return best and best.card.cell


def reasons(wanted, cards=PUBLISHED):
    return {each.card.cell: each.reason for each in choose(cards, wanted).others}


@pytest.mark.parametrize(
    ("names", "driver", "cpu", "expected"),
    [
        (["H100", "NVIDIA H100 80GB HBM3", "sm_90", "sm_90a", "9.0"], "595.45", "amd64", "cu130"),
        (["GH200", "NVIDIA GH200 480GB", "sm_90"], "580.65.06", "arm64", "grace"),
        (["B200", "sm_100", "B300"], "595.45", "amd64", "cu132"),
        (["MI300X", "AMD Instinct MI300X", "gfx942:sramecc+:xnack-"], None, "amd64", "rocm"),
        (["MI355X", "mi355x", "gfx950"], None, "amd64", "rocm-vllm"),
        (["H100", "sm_90"], "570.124.06", "amd64", "cu128"),
        (["H100", "sm_90"], "520.61", "amd64", None),
        (["B200"], "590.44", "amd64", None),
        (["A100", "MI250X", "sm_120"], "595.45", "amd64", None),
        (["none"], None, "amd64", "cu130"),
    ],
)
def test_each_machine_gets_its_image(names, driver, cpu, expected):
    assert {chosen(requirements(name, driver, cpu=cpu)) for name in names} == {expected}


def test_a_grace_board_is_arm_unless_the_cpu_is_given():
    assert Target.describe([], "GH200", None, None).cpu == "arm64"
    assert Target.describe([], "GH200", "x86_64", None).cpu == "amd64"


def test_flags_replace_only_what_they_name():
    here = [Gpu("cuda", "NVIDIA H100", "sm_90", "580.1", index) for index in range(8)]
    assert str(Target.describe(here, None, "amd64", None)) == (
        "8 x NVIDIA H100 (sm_90), driver 580.1, on amd64"
    )
    assert Target.describe(here, "B200", None, None).gpus[0].driver == "580.1"
    assert Target.describe(here, "MI300X", None, None).gpus[0].driver == ""
    assert Target.describe(here, None, None, "535").gpus[7].driver == "535"


@pytest.mark.parametrize(
    ("gpu", "driver"), [("H1000", None), ("", None), ("H100", "new"), ("H100", "12.8")]
)
def test_a_flag_that_cannot_be_right_is_bad_input(gpu, driver):
    with pytest.raises(InputError, match=r"--gpu|--driver"):
        Target.describe([], gpu, None, driver)


def test_it_says_why_not_each_of_the_others():
    assert reasons(requirements("MI300X")) == {
        "rocm-vllm": "it is only cpu-verified",
        "rocm-new": "it is only cpu-verified",
        "cu128": "it is for sm_90a, not gfx942",
        "cu130": "it is for sm_90a, not gfx942",
        "cu132": "it is for sm_90a, sm_100f, not gfx942",
        "debian": "it is a toolchain image, which cannot run models (--toolchain takes it)",
        "grace": "it is for sm_90a, not gfx942",
    }
    assert reasons(requirements("MI355X"))["rocm-new"].startswith(
        "it failed on MI355X (gfx950): compile"
    )
    old = reasons(requirements("H100", "570.124.06"))
    assert old["cu130"] == "CUDA 13.0 needs driver 580 or later, and this one is 570.124.06"
    assert old["grace"] == "it is for arm64, not amd64"
    assert reasons(requirements("B200", "590.44"))["cu132"] == (
        "its NVIDIA_REQUIRE_CUDA (cuda>=13.2) refuses driver 590.44; 595 or later meets it"
    )


@pytest.mark.parametrize(
    ("expression", "name", "driver", "expected"),
    [
        ("", "H100", "400", True),
        (NEEDS_13_2, "H100", "595.45.04", True),
        (NEEDS_13_2, "H100", "580.65.06", True),
        (NEEDS_13_2, "NVIDIA GeForce RTX 5090", "580.65.06", False),
        (NEEDS_13_2, "H100", "590.44", False),
        (NEEDS_13_2, "H100", "700", True),
        ("cuda>=12.8", "H100", "565.57", False),
        ("cuda>=12.10", "H100", "575", False),
        ("cuda>=14.0", "H100", "595", False),
        ("cuda>=14.0", "H100", "700", None),
        ("arch>=9.0,driver!=580", "H100", "580.1", True),
        ("arch>9 brand!=nvidia,brand!=tesla", "H100", "580", False),
        ("colour=red", "H100", "580", None),
    ],
)
def test_an_images_own_requirement_is_read_as_nvidia_reads_it(expression, name, driver, expected):
    assert nvidia.allows(expression, Gpu("cuda", name, "sm_90", driver)) is expected


def test_torchs_cuda_counts_and_what_is_not_known_is_said():
    newer_torch = card("a", "sm_90a", labels={"kmatrix.versions.torch": "2.11.0+cu130"})
    assert not chosen(requirements("H100", "575"), [newer_torch])
    for driver, offered, said in [
        (None, PUBLISHED[2], "not checked, since --driver was not given; it works with 595"),
        ("535", PUBLISHED[0], "older than CUDA 12.8"),
        ("535", card("a", "sm_90a"), "does not say which CUDA"),
    ]:
        wanted = requirements("H100", driver)
        assert said in explain.warnings(choose([offered], wanted).best, wanted)[0]


@pytest.mark.parametrize(
    ("gpu", "engine", "expected", "said"),
    [
        ("MI355X", "vllm", "rocm-vllm", "it holds vllm 0.35.0+rocm"),
        ("MI355X", "vllm-0.35", "rocm-vllm", "it holds vllm"),
        ("MI355X", "vLLM==0.35.0", "rocm-vllm", "it holds vllm"),
        ("MI300X", "vllm", "rocm", "it suits vllm 0.35.0 and does not hold it"),
        ("H100", "vllm", "cu132", "it suits vllm 0.35.0"),
        ("H100", "vllm<0.10", "cu128", "it suits vllm 0.9.2"),
        ("H100", "vllm-0.9.2", "cu128", "it suits vllm 0.9.2"),
    ],
)
def test_an_engine_is_held_or_only_suited(gpu, engine, expected, said):
    best = choose(PUBLISHED, requirements(gpu, "595", engine)).best
    assert best.card.cell == expected and said in "\n".join(explain.reasons(best))


def test_an_engine_that_breaks_or_was_not_checked_rules_an_image_out():
    found = reasons(requirements("H100", "595", "vllm==0.35.0"))
    assert found["cu128"] == "it does not suit vllm 0.35.0: vllm-0.35, a.py:1: f is gone"
    assert found["cu130"] == "it was not checked against vllm==0.35.0"
    assert not chosen(requirements("MI300X", engine="sglang"))
    with pytest.raises(InputError, match="not an engine"):
        WantedEngine.parse("vllm=>1", [])


def test_an_engine_at_a_commit_is_known_by_name_and_by_no_release():
    head = EngineSummary("vllm-main", "vllm", "", "git+https://example.com/vllm@main")
    wanted = [WantedEngine.parse(t, [head]) for t in ("vllm", head.name, head.source, "vllm<1")]
    assert [each.matches(head) for each in wanted] == [True, True, True, False]
    assert not wanted[1].matches(VLLM)


def test_an_engines_last_good_image_is_found_after_its_pin_has_moved_on():
    kept = card("kept", "gfx942", fits={OLD_VLLM: True}, superseded=True, version="2")
    cards = [kept, card("now", "gfx942", fits={OLD_VLLM: False, VLLM: True})]
    assert [chosen(requirements("MI300X", None, e), cards) for e in (None, "vllm", "vllm-0.9")] == [
        "now",
        "now",
        "kept",
    ]


def test_a_toolchain_image_is_never_for_running_models():
    only = [card("debian", "gfx942", toolchain=True, fits={VLLM: True})]
    assert not chosen(requirements("MI300X"), only) and not chosen(
        requirements("none", engine="vllm"), only
    )
    for wanted in (requirements("none"), requirements("MI300X", toolchain=True)):
        best = choose(only, wanted).best
        assert "cannot run models" in explain.warnings(best, wanted)[0]
        assert "--device" not in explain.run_line(best, explain.Devices())
    assert chosen(requirements("MI300X", toolchain=True), PUBLISHED[5:]) == "rocm-vllm"


def test_of_mixed_gpus_the_most_are_served_and_the_rest_are_named():
    gpus = (Gpu("rocm", "Radeon", "gfx942", ""), *[Gpu("cuda", "H100", "sm_90", "595")] * 2)
    wanted = PullRequirements(Target("amd64", gpus))
    best = choose(PUBLISHED, wanted).best
    assert (best.card.cell, explain.warnings(best, wanted)) == (
        "cu130",
        ["it is not for Radeon (gfx942)"],
    )


@pytest.mark.parametrize(
    ("gpu", "devices", "flags"),
    [
        ("H100", explain.Devices(), "--gpus=all "),
        ("H100", explain.Devices(by_cdi=True), "--device=nvidia.com/gpu=all "),
        ("MI300X", explain.Devices([44, 992]), "AMD --group-add=44 --group-add=992 "),
        ("MI300X", explain.Devices(), 'AMD --group-add="$(stat -c %g /dev/kfd)" '),
        ("none", explain.Devices(), ""),
    ],
)
def test_the_run_line_has_the_device_flags_and_the_digest(gpu, devices, flags):
    best = choose(PUBLISHED, requirements(gpu)).best
    flags = flags.replace("AMD", "--device=/dev/kfd --device=/dev/dri")
    assert explain.run_line(best, devices) == f"docker run --rm -it {flags}{best.card.reference}"


def test_a_publishers_text_cannot_drive_the_terminal():
    failed = replace(PUBLISHED[0], setback=NoImageReason("failed", "\x1b[2Jgone\nmore"))
    wanted = requirements("H100", "595")
    cards = [failed, card("a", "sm_90a", version="1\x1b]0;x\x07")]
    text = explain.text(choose(cards, wanted), wanted, io.StringIO())
    assert "gone" in text and not set(text) & {"\x1b", "\x07"}


ARCHS = ["sm_90a", "sm_90a sm_100f", "gfx942", "gfx942 gfx950"]


@st.composite
def cards(draw):
    def one(number):
        archs = draw(st.sampled_from(ARCHS))
        some = st.lists(st.sampled_from(archs.split()), max_size=1)
        return card(
            f"c{number}",
            archs,
            cuda=draw(st.sampled_from(["12.8.1", "13.0.2"])),
            version=draw(st.sampled_from(["1", "2", "odd"])),
            ran=[("H100", arch) for arch in draw(some)],
            fails=draw(some),
            fits=draw(st.dictionaries(st.sampled_from([VLLM, OLD_VLLM]), st.booleans())),
            toolchain=draw(st.sampled_from([False, False, True])),
            superseded=draw(st.booleans()),
            cpu=draw(st.sampled_from(["amd64", "amd64", "arm64"])),
        )

    return [one(number) for number in range(draw(st.integers(2, 10)))]


REQUIREMENTS = st.builds(
    requirements,
    st.sampled_from(["H100", "GH200", "B200", "MI300X", "MI355X", "none"]),
    st.sampled_from([None, "520", "570.1", "580.1"]),
    st.sampled_from([None, None, "vllm", "vllm-0.9"]),
)


@given(cards(), REQUIREMENTS)
def test_what_is_chosen_would_work_and_every_other_card_has_a_reason(cards, wanted):
    choice = choose(cards, wanted)
    assert len(choice.others) + bool(choice.best) == len(cards)
    assert all(each.reason for each in choice.others)
    working = [other.card for other in choice.others if other.would_work]
    working += [choice.best.card] if choice.best else []
    event(f"some image would work: {bool(working)}")
    for offered in working:
        assert offered.cpu == wanted.target.cpu
        for gpu in wanted.target.gpus:
            (status,) = [s for arch, s in offered.verdict.archs.items() if gpu.runs(arch)]
            assert status.endswith("-verified") and not offered.toolchain
            floor = {"12": "525", "13": "580"}[offered.versions["toolkit"][:2]]
            assert gpu.platform == "rocm" or not gpu.driver or gpu.driver >= floor
        if wanted.engine:
            assert any(
                f.status == "passed" and wanted.engine.matches(f.engine) for f in offered.fits
            )


@given(cards(), REQUIREMENTS, st.randoms())
def test_neither_the_order_nor_the_losers_decide(cards, wanted, random):
    choice = choose(cards, wanted)
    assert choose(random.sample(cards, len(cards)), wanted) == choice
    for other in choice.others:
        assert (
            choose([each for each in cards if each is not other.card], wanted).best == choice.best
        )


@given(cards(), st.sampled_from(["H100", "B200", "MI300X", "MI355X"]))
def test_nothing_less_verified_wins_and_a_newer_driver_loses_nothing(cards, gpu):
    choices_of_one = [choose([each], requirements(gpu, "570")) for each in cards]
    alone = [choice.best.status for choice in choices_of_one if choice.best]
    best = choose(cards, requirements(gpu, "570")).best
    assert (best and best.status) == max(alone, key="gpu-verified".__eq__, default=None)
    assert not best or choose([best.card], requirements(gpu, "595")).best


@given(st.text("cudarivebn<>=!,. 0159", max_size=30), st.text(max_size=8))
def test_no_text_breaks_the_readers(expression, text):
    assert nvidia.allows(expression, Gpu("cuda", "H100", "sm_90", "580")) in (True, False, None)
    for read in (named_gpu, lambda each: WantedEngine.parse(each, [])):
        try:
            assert read(text)
        except InputError as error:
            assert repr(text) in error.message
