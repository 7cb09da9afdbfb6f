"""Make up published cards, for GPUs and vendors' images that the tests cannot have."""

from kmatrix.records import Case, Record
from kmatrix.records.current import CheckKey
from kmatrix.records.summary import CellSummary, EngineSummary
from kmatrix.store import digest

# The form of NVIDIA's own: a CUDA version, or else some older data-centre branches.
NEEDS_13_2 = "cuda>=13.2 brand=nvidia,driver>=535,driver<536 brand=nvidia,driver>=580,driver<581"
VLLM = EngineSummary("vllm-0.35", "vllm", "0.35.0", "vllm==0.35.0")
OLD_VLLM = EngineSummary("vllm-0.9", "vllm", "0.9.2", "vllm==0.9.2")


def card(
    cell, archs, *, cuda="", version="1.0", ran=(), fails=(), fits=None, holds="", image="", **more
):
    """Return the summary of a published cell.

    `ran` lists the (GPU, arch) pairs that its kernels passed on, and `fails` the archs that do not
    compile. `fits` says for each engine whether the contract holds. `holds` is the version of a
    vLLM inside the image.
    """
    image, archs, fits = image or f"sha256:{digest(cell)}", tuple(archs.split()), fits or {}

    def record(check, cases, environment=None, **data):
        return Record(image, check, "code", environment or {}, "2026", 1, tuple(cases), data=data)

    compiled = [Case("k", "failed" if a in fails else "passed", "no kernel", a) for a in archs]
    contract = [Case(e.name, "passed") for e in fits]
    contract += [
        Case("f", "failed", f"{e.name}, a.py:1: f is gone", None, False)
        for e, ok in fits.items()
        if not ok
    ]
    if holds:
        contract.append(Case("vllm in the image", "passed"))
    records = [
        record("identity", [Case("build", "passed")], packages={"vllm": holds} if holds else {}),
        record("compile", compiled),
        record("contract", contract),
    ]
    asked = {each.check: CheckKey("code", each.key) for each in records}
    for gpu, arch in ran:
        where = {"gpu": gpu, "arch": arch, "driver": "1"}
        records.append(record("kernels-gpu", [Case("k", "passed", arch=arch)], where))
    facts = {
        "fingerprint": digest(cell)[:12],
        "image": image,
        "labels": {"kmatrix.versions.toolkit": cuda, "org.opencontainers.image.version": version},
        "engines": tuple(fits),
        "required": ("identity", "compile"),
        "asked": asked | {"kernels-gpu": CheckKey("code", reason="no GPU")},
        "records": tuple(records),
        "repository": "registry.example/kernels",
        "manifest": f"sha256:{digest([cell, 'manifest'])}",
    }
    library, platform = ("aiter", "rocm") if "gfx" in archs[0] else ("deepgemm", "cuda")
    return CellSummary(cell, library, "pin", "base", platform, archs, **facts | more)


def remote(make=card):
    """Return the cards that a publisher for both platforms might have."""
    return [
        make("cu128", "sm_90a", cuda="12.8.93", version="1.0", fits={OLD_VLLM: True, VLLM: False}),
        make("cu130", "sm_90a", cuda="13.0.88", version="2.0", ran=[("NVIDIA H100", "sm_90a")]),
        make(
            "cu132",
            "sm_90a sm_100f",
            cuda="13.2.51",
            version="3.0",
            require_cuda=NEEDS_13_2,
            fits={VLLM: True},
        ),
        make("grace", "sm_90a", cuda="13.0.88", cpu="arm64"),
        make("rocm", "gfx942 gfx950", ran=[("AMD Instinct MI300X", "gfx942")], fits={VLLM: True}),
        make("rocm-vllm", "gfx942 gfx950", version="2.0", holds="0.35.0+rocm"),
        make("rocm-new", "gfx942 gfx950", version="3.0", fails=["gfx950"]),
        make("debian", "gfx942", version="9.0", toolchain=True),
    ]
