"""How the `serve` check starts vLLM's server, talks to it and reads its log."""

import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from probe.serve.api import Limits, Start, number, refuse

HEALTH = "/health"
PHASES = {
    "load": r"Initializing a V\d LLM engine",
    "warm-up": r"Model loading took|Estimated CUDA graph memory|Graph capturing finished",
    "graph capture": r"Profiling CUDA graph memory|Capturing .*CUDA graphs",
}
SECONDHAND = (
    r"(Engine core|WorkerProc) initialization failed|EngineDeadError|Worker failed with error"
    r"|^RuntimeError: cancelled"
)
# vLLM checks its arguments and the config at once, but for how the model divides and fits.
REFUSAL = (
    r"in create_engine_config|in validate_parsed_serve_args|is not divisible by"
    r"|To serve at least one request"
)

# None of these is part of the key of vLLM's compile cache.
ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "INFO",  # the phases are read from the log
    "VLLM_RPC_BASE_PATH": ".",  # a socket's path has 107 bytes at most
    "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "86400",
}
NOTE = "vLLM ran on dummy weights, with no tokenizer, and with no time limit for a step"

# A request with a seed of its own is sampled by vLLM's kernels, and any other by FlashInfer's.
_FILTERS = {
    "top-k": {"temperature": 0.7, "top_k": 20, "top_p": 1},
    "top-p": {"temperature": 0.7, "top_k": -1, "top_p": 0.9},
    "top-k and top-p": {"temperature": 0.7, "top_k": 20, "top_p": 0.9},
    "a temperature": {"temperature": 0.7, "top_k": -1, "top_p": 1},
}
# A kernel gathers one logprob more than is asked for. It is compiled for each power of two that
# this is rounded up to, and apart for exactly 16. By default, vLLM allows 20 at most.
_LOGPROBS = (0, 1, 2, 5, 10, 15, 20)
OPTIONS = {
    **_FILTERS,
    **{f"{name} and a seed": {**each, "seed": 1} for name, each in _FILTERS.items()},
    "min-p": {"temperature": 0.7, "min_p": 0.1},
    "penalties": {"presence_penalty": 0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.1},
    "a bias": {"logit_bias": {"10": 1}},
    **{f"logprobs={n}": {"logprobs": n, "return_tokens_as_token_ids": True} for n in _LOGPROBS},
    "prompt logprobs": {"prompt_logprobs": 2},
}


def ranks(args: Sequence[str]) -> int:
    """Return how many GPUs the arguments ask for."""
    flags = ("--headless", "--grpc", "--uds", "--ssl-certfile", "--ssl-keyfile")
    refuse(args, *flags, because="it talks plain HTTP to the server")
    refuse(args, "--nnodes", "-n", because="it runs on one machine")
    return (
        number(args, "--tensor-parallel-size", "-tp", default=1)
        * number(args, "--pipeline-parallel-size", "-pp", default=1)
        * number(args, "--data-parallel-size", "-dp", default=1)
        * number(args, "--prefill-context-parallel-size", "-pcp", default=1)
    )


def command(start: Start) -> list[str]:
    """Return the command of `vllm serve`. Our flags are last, so that they win."""
    return [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", start.model, *start.args),
        *("--load-format=dummy", "--skip-tokenizer-init"),
        *("--host=127.0.0.1", f"--port={start.port}", f"--api-key={start.key}"),
    ]


def limits(args: Sequence[str], log: str, get: Callable[[str], Any]) -> Limits:
    """Return the limits of the running server."""
    context = get("/v1/models")["data"][0]["max_model_len"]
    # It logs this unless chunked prefill is off, and then a batch holds a whole context.
    logged = re.search(r"enabled with max_num_batched_tokens=(\d+)", log)
    tokens = int(logged[1]) if logged else context
    # 1024 is its largest default. Requests past a smaller one only wait their turn.
    return Limits(tokens, number(args, "--max-num-seqs", default=min(tokens, 1024)), context)


def request(prompt: list[int], new_tokens: int, sampled: bool) -> tuple[str, Any]:
    """Return the path and the JSON of a request."""
    sampling = {"temperature": 0.7, "top_p": 0.9, "top_k": 20} if sampled else {"temperature": 0}
    body = {"prompt": prompt, "max_tokens": new_tokens, "ignore_eos": True}
    return "/v1/completions", body | sampling


def tokens_generated(answer: Any) -> int:
    """Return how many new tokens an answer has."""
    return int(answer["usage"]["completion_tokens"])


def keyed_variables(caches: Path) -> list[str]:
    """Return the variables that this release has in the key of its compile cache."""
    files = (caches / "vllm").rglob("cache_key_factors.json")
    return [name for file in files for name in json.loads(file.read_bytes()).get("env", ())]


def why_renamed(name: str, env: Mapping[str, str]) -> str:
    """Return why vLLM would key its compile cache on another name than it is given, or ""."""
    is_offline = env.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")
    if is_offline and not name.startswith("/"):
        return (
            f"with HF_HUB_OFFLINE set, vLLM replaces {name} by the path of its snapshot, and keys "
            "its graphs on that; unset it, or fill with that path as the served name"
        )
    return ""
