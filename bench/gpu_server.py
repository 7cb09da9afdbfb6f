"""Start vLLM as a user would, and record how soon it answers, what it compiles and what it says."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum, auto
from pathlib import Path

from bench.gpu_compiles import Compile, CompileWatch
from bench.gpu_requests import Requests
from probe.serve.api import Limits, number
from probe.serve.client import HOST, Client, RequestError, free_port
from probe.serve.keeper import descendants
from probe.serve.process import EngineProcess

_POLL_SECONDS = 0.1


class Work(IntEnum):
    """How far a run goes. Each includes those before it."""

    FIRST_TOKENS = auto()
    EVERY_LENGTH = auto()
    EVERYTHING = auto()


@dataclass(frozen=True)
class EngineRun:
    """What one life of the server showed."""

    first_tokens: float  # the seconds from the command to the first answer
    compiles: list[Compile]  # from the command to the last answer
    answers: list[list[int]]  # the greedy tokens for each length of prompt
    steady: dict[str, float]  # seconds, by kind of work

    @classmethod
    def read(cls, path: Path) -> "EngineRun":
        """Return the run whose figures were saved in a file."""
        figures = json.loads(path.read_bytes())
        return cls(**figures | {"compiles": [Compile(*each) for each in figures["compiles"]]})


@dataclass(frozen=True)
class Server:
    """One model with its arguments."""

    model: str  # as the engine is given it
    args: Sequence[str]
    vocabulary: int
    workdir: Path
    results: Path  # gets NAME.log and NAME.json for each run

    def run(
        self, name: str, work: Work, env: Mapping[str, str], scratch: Path, launcher: Sequence[str]
    ) -> EngineRun:
        """Start `vllm serve` behind the launcher, send it the work's requests, and end it."""
        log, watch = self.results / f"{name}.log", CompileWatch(scratch)
        log.write_text("")
        client = Client(free_port(), key="")
        command = [*launcher, "vllm", "serve", self.model, *self.args]
        # The requests are token ids, so the model's folder needs no tokenizer.
        command += ["--skip-tokenizer-init", f"--host={HOST}", f"--port={client.port}"]
        started = time.perf_counter()
        with EngineProcess(command, {**env, **watch.variables(env)}, self.workdir, log) as process:
            try:
                requests = Requests(client, self._wait(client, process), self.vocabulary)
                requests.first()
                first_tokens = time.perf_counter() - started
                answers = requests.every_length() if work >= Work.EVERY_LENGTH else []
                steady = {}
                if work == Work.EVERYTHING:
                    requests.every_batch_size()
                    steady = requests.steady_seconds()
            except RequestError as error:
                raise SystemExit(f"{name}: {error}\n{_text(log)[-3000:]}") from None
            compiles = watch.compiles(descendants(os.getpid()), _text(log))
        run = EngineRun(first_tokens, compiles, answers, steady)
        log.with_suffix(".json").write_text(json.dumps(asdict(run)))
        return run

    def _wait(self, client: Client, process: EngineProcess) -> Limits:
        """Wait until the server is ready, and return its limits."""
        while process.status is None:
            try:
                (model, *_) = client.call("/v1/models")["data"]
            except RequestError:
                time.sleep(_POLL_SECONDS)
                continue
            # The defaults are vLLM's for an H100 or H200.
            tokens = number(self.args, "--max-num-batched-tokens", default=8192)
            requests = number(self.args, "--max-num-seqs", default=min(tokens, 1024))
            return Limits(tokens, requests, model["max_model_len"])
        raise RequestError(process.describe_end())


def _text(log: Path) -> str:
    return log.read_text(errors="replace")
