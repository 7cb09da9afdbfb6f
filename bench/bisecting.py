"""Time `kmatrix bisect --engine` over 500 commits of AITER, beside one first `kmatrix check`.

Each run starts from a store that holds the two downloads and nothing else, so the search pays for
its clone and for reading the engine.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.measure import KMATRIX, Row, Run, environment, fastest, slower, store_of_downloads, timed
from kmatrix.store import Store
from tests.support.histories import AITER, aiter_history
from tests.support.sources import open_source

ENGINE = "vllm==0.9.2"


def rows(scratch: Path, rounds: int) -> Iterator[Row]:
    """Yield how many steps the search takes, and its time as a multiple of one check's."""
    open_source(ENGINE, Store.default())
    history = aiter_history(scratch / "aiter")
    (scratch / "matrix.yaml").write_text(
        "version: 1\nbases: {b: {platform: rocm, image: debian, archs: [gfx942]}}\n"
        f"libraries: {{aiter: {{git: {json.dumps(history.path.as_uri())}, "
        "pins: {a: {ref: main}}}}\n"
    )

    def run(shows: str, *arguments: str) -> Run:
        env = environment(scratch, store_of_downloads(Path(tempfile.mkdtemp(dir=scratch))))
        return timed([*KMATRIX, "--json", *arguments, "--engine", ENGINE], scratch, env, shows)

    named, ends = f'"first_bad": "{history.culprit}"', ("--good", history.line[0], "--bad", "main")
    best = fastest(
        rounds,
        check=lambda: run('"findings"', "check", "--library", AITER),
        bisect=lambda: run(named, "bisect", "aiter", *ends),
    )
    yield Row("steps", int(re.findall(r'"steps": (\d+)', best["bisect"].text)[0]), "", most=12)
    yield slower("beside one check", best["check"].seconds, best["bisect"].seconds, 5)
