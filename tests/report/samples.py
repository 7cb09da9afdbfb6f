"""Cell summaries with chosen records, in every state that a report can show."""

from dataclasses import replace

from kmatrix.records import CHECK_ORDER, Case, NoImageReason, Record
from kmatrix.records.current import CheckKey
from kmatrix.records.summary import CellSummary, EngineSummary
from kmatrix.store import digest

ARCHS = ("gfx942", "gfx950")
ENGINES = (
    EngineSummary("vllm-0.9", "vllm", "0.9.2", "vllm==0.9.2", served=True),
    EngineSummary("sglang-0.5", "sglang", "0.5.12", "sglang==0.5.12"),
)
REPOSITORY = "registry.example/kernels"
SPEEDS = [
    {"kernel": k, "shape": s, "microseconds": us, "spread": spread, "rate": rate, "unit": unit}
    for k, s, us, spread, rate, unit in [
        ("gemm", "4096x7168x7168", 300.0, 0.1, 1400.0, "TFLOP/s"),
        ("gemm", "128x7168x7168", 37.6, 0.02, 350.0, "TFLOP/s"),
        ("softmax", "4096x8192", 54.0, 0.04, 2480.0, "GB/s"),
    ]
]
KERNELS = {"gemm": {"first_call_seconds": 6.5, "compiles": None, "error": 1.4e-6}}
# Text that would break out of HTML, XML, Markdown or a template if it were not escaped.
HOSTILE = (
    "</pre></a><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>\" ]]> &amp; "
    "| `a` ``` \\| **b** [c](d) {{ 7 * 7 }}"
)
# Characters that control a terminal, reorder a line, or cannot be encoded.
CONTROLS = "\x00\x07\x1b[2J\x1b]0;title\x07\x9b\r\u202e\ud800\uffff"


def record(image, check, cases, environment=None, created="2026-01-02T03:04:05+00:00", **data):
    return Record(image, check, "code", environment or {}, created, 12.5, tuple(cases), data=data)


def summary(engine, uses=9):
    """Return the case with which the contract check sums up one engine."""
    reason = f"{engine} has {uses} uses of tiny: 0 break, 0 could not be followed"
    return Case(engine, "passed", reason, required=engine != "sglang-0.5", cause="summary")


def finding(engine, message="`scale` takes no `bias`", file="vllm/ops.py"):
    """Return a failed case of the contract check. It is required unless the engine is unserved."""
    reason = f"{engine}, {file}:41: {message}"
    return Case("tiny.scale", "failed", reason, None, engine != "sglang-0.5", "bad-keyword")


def card(pin="a", base="b", library="tiny", cases=None, gpus=(), speeds=SPEEDS, **more):
    """Return a published cell that passed, and ran on a GPU of each arch in `gpus`.

    `cases` replaces the cases of some checks, and `more` replaces fields of the summary.
    """
    image = "sha256:" + digest([library, pin, base, more.get("superseded")])
    found = {check: [Case("it", "passed")] for check in CHECK_ORDER[:-1]}
    found |= {"contract": [summary(each.name) for each in ENGINES]} | (cases or {})
    packages = {"torch": "2.11.0", "vllm": "0.35.0"}
    records = [record(image, check, each, packages=packages) for check, each in found.items()]
    asked = {each.check: CheckKey(each.code, each.key) for each in records}
    asked["kernels-gpu"] = CheckKey("code", reason="there is no GPU here")
    for arch in gpus:
        second = 1 if arch == ARCHS[1] else 0  # the same order of records, whoever merges them
        device = {"gpu": f"GPU for {arch}", "arch": arch, "driver": "6.14"}
        ran_at = f"2026-01-03T00:00:0{second}+00:00"
        ran = [Case("gemm", "passed", arch=arch)]
        records.append(
            record(image, "kernels-gpu", ran, device, ran_at, speeds=speeds, kernels=KERNELS)
        )
    made = CellSummary(
        f"{library}-{pin}-{base}",
        library,
        pin,
        base,
        "rocm",
        ARCHS,
        source=f"https://git.example/{library}@{digest(pin)[:40]}",
        fingerprint=image[-12:],
        image=image,
        labels={"org.opencontainers.image.version": "1.2", "kmatrix.versions.torch": "2.11.0"},
        engines=ENGINES,
        required=CHECK_ORDER[:5],
        asked=asked,
        records=tuple(records),
        repository=REPOSITORY,
        manifest="sha256:" + digest(image),
    )
    return replace(made, **more)


def without_image(pin, base, status, reason="", **more):
    """Return a cell that failed to build, was skipped, or is unbuilt."""
    nothing = {"image": None, "records": (), "manifest": None, "repository": None, "labels": {}}
    return card(pin, base, setback=NoImageReason(status, reason), **nothing, **more)


def every_state():
    """Return seven cells that have every status between them, and one earlier image."""
    breaks = {"contract": [finding("vllm-0.9"), summary("vllm-0.9"), summary("sglang-0.5")]}
    holds = {"contract": [summary(name) for name in ("vllm in the image", "vllm-0.9")]}
    return [
        card("new", "rocm7", gpus=ARCHS),
        card("new", "rocm6", gpus=ARCHS[:1], cases=holds),
        card("new", "debian", toolchain=True),
        card("old", "rocm7", cases=breaks, logs={"contract": "reading\nFAILED tiny.scale"}),
        without_image("old", "rocm6", "failed", "hipcc failed", logs={"build": "error: no hip.h"}),
        without_image("next", "rocm7", "skipped", "the base cannot be reached"),
        without_image("next", "debian", "unbuilt", toolchain=True),
        card("new", "rocm7", superseded=True, source="tiny==1.1"),
    ]


def holding(text):
    """Return cells with this text wherever a user, a library or another machine can put some."""
    engine = EngineSummary(text, text, text, text, served=True)
    cases = {
        "compile": [Case(text, "failed", text, text, cause=text), Case(text, "failed", text)],
        "contract": [finding(text, text, text), summary(text)],
    }
    shared = {
        "archs": (text, "gfx942"),
        "source": text,
        "cpu": text,
        "platform": text,
        "notes": (text,),
        "engines": (engine,),
        "labels": {f"kmatrix.versions.{text}": text, "kmatrix.versions.torch": text},
        "repository": text,
    }
    speeds = [SPEEDS[0] | {"kernel": text, "shape": text, "unit": text}]
    logs = {"compile": f"before\n{text}\nafter"}
    return [
        card(text, text, text, cases, cell="failed", logs=logs, **shared),
        card(text, "b", text, gpus=[text], speeds=speeds, cell="passed", **shared),
        card(text, "b", text, cell="passed", superseded=True, **shared),
    ]
