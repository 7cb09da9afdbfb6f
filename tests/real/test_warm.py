"""`kmatrix warm` on the shipped stacks' images, with their real engines and a cut-down model.

Each stack takes a first fill, which compiles for many minutes unless the store has the kernels,
and two more starts of its engine.
"""

import json
import shutil
import uuid

import pytest

from tests.support import docker, servers
from tests.support.workspace import ROOT, checks, write_files

pytestmark = pytest.mark.slow

VLLM = ["--max-model-len=256", "--max-num-batched-tokens=64", "--max-num-seqs=4"]
SGLANG = ["--context-length=256", "--chunked-prefill-size=64", "--max-running-requests=4"]
STACKS = {
    "vllm0.22-cuda13.0-debian": VLLM,
    "vllm0.35-cuda13.2-debian": VLLM,
    "sglang0.5.12-cuda13.0-debian": [*SGLANG, "--cuda-graph-max-bs=4"],
}
# Without this, SGLang compiles DeepGEMM for up to 16,384 tokens, whatever its batch limit.
MODEL = ["--model=cut", "--served-as=Qwen/Cut", "--env=SGLANG_JIT_DEEPGEMM_FAST_WARMUP=1"]
DEEP_GEMM = "/opt/kmatrix/warm/caches/deep_gemm"
# These end an engine's server.py, and so replace the options that the check sends. Each starts with
# several rows of logits, where a fill starts with one: torch's keys can depend on that order.
OTHER_REQUESTS = {
    "vllm": """
OPTIONS = {
    **{f"{n} prompt logprobs": {"prompt_logprobs": n} for n in range(21)},
    **{f"{n} logprobs": {"logprobs": n, "return_tokens_as_token_ids": True} for n in range(21)},
}
""",
    "sglang": """
OPTIONS = {
    "two prompts": OPTIONS["penalties"] | {"input_ids": [[11, 12], [13, 14]]},
    **{f"{n} logprobs": {"return_logprob": True, "top_logprobs_num": n} for n in range(21)},
}
def tokens_generated(answer):
    return (answer[0] if isinstance(answer, list) else answer)["meta_info"]["completion_tokens"]
""",
}


@pytest.fixture(scope="module", params=STACKS)
def warmed(request, real_workspace):
    """Warm a stack's image. Yield the cold image's tag, and the JSON."""
    workspace, name = real_workspace(), request.param
    tags = workspace.run("list", "--json", "--packages-only", name).cell["tags"]
    # `build` would also serve the stack's models in full, which this need not wait for.
    if not tags or not docker.inspect(tags[-1]):
        tags = workspace.build(name, "--packages-only", "--locked").cell["tags"]
    config = json.loads((workspace.folder / "models/qwen3-8b-fp8/config.json").read_text())
    write_files(
        workspace.folder, {"cut/config.json": json.dumps(config | {"num_hidden_layers": 2})}
    )
    tag = f"kmatrix-test:warm-{name}"
    where = ["--image", tags[-1], "--device=H100", "--tag", tag]
    ran = workspace.run("warm", "--json", *where, *MODEL, "--", *STACKS[name])
    assert ran.status == 0
    yield tags[-1], ran.json
    docker.docker("rmi", tag, check=False)


def verify_kernels(workspace, image):
    """Return the `warm` check of an image. With one library and no cases, the others are quick."""
    recipe = "docker/libraries/deepgemm/recipe.yaml"
    write_files(workspace.folder, {recipe: (ROOT / recipe).read_text()})
    cells = workspace.run("verify", "--json", "--image", image, "--library=deepgemm").cells.values()
    (check,) = [checks(cell)["warm"] for cell in cells if checks(cell)["warm"]["cases"]]
    return check


def test_a_real_stack_gains_one_small_layer_with_its_libraries_kernels(warmed):
    cold, result = warmed
    assert min(result["kernels"][cache] for cache in ("deep_gemm", "flashinfer", "triton")) > 0
    before, after = docker.inspect(cold), docker.inspect(result["image"])
    assert after["RootFS"]["Layers"][:-1] == before["RootFS"]["Layers"]
    assert after["Config"]["Entrypoint"] == before["Config"]["Entrypoint"]
    assert after["Size"] - before["Size"] < before["Size"] / 20


def test_it_compiles_nothing_after_a_push_and_a_pull(workspace, warmed, tmp_path):
    """The check runs as another user, with another HOME and a read-only root."""
    _cold, result = warmed
    with servers.registry(tmp_path) as registry:
        name = f"{registry}/{uuid.uuid4().hex}:warm"
        docker.docker("tag", result["image"], name)
        try:
            docker.docker("push", name)
            docker.docker("rmi", name)
            assert verify_kernels(workspace, name)["status"] == "passed"  # it pulls the image
        finally:
            docker.docker("rmi", name, check=False)


def test_the_check_fails_once_a_kernel_is_removed(workspace, warmed):
    _cold, result = warmed
    kernel = docker.shell(result["image"], f"ls -d {DEEP_GEMM}/cache/*gemm* | head -n 1")
    dockerfile = f"FROM {result['image']}\nRUN rm -r {kernel}"
    lacking = docker.derive("kmatrix-test:lacking-a-kernel", dockerfile)
    try:
        check = verify_kernels(workspace, lacking)
    finally:
        docker.docker("rmi", lacking)
    (case,) = [each for each in check["cases"] if each["name"].endswith("no kernel is compiled")]
    assert (check["status"], case["status"]) == ("failed", "failed")
    assert kernel.rpartition("/")[2] in case["reason"]


def test_it_compiles_nothing_for_requests_that_the_fill_did_not_send(workspace, warmed):
    _cold, result = warmed
    engine = "sglang" if "sglang" in result["image"] else "vllm"
    folder = workspace.folder / "docker/engines" / engine
    shutil.copytree(ROOT / "docker/engines" / engine, folder)
    with (folder / "server.py").open("a") as server:
        server.write(OTHER_REQUESTS[engine])
    check = verify_kernels(workspace, result["image"])
    assert (check["status"], check["reason"]) == ("passed", "")
    assert not [note for note in check["notes"] if "no good answer" in note]
