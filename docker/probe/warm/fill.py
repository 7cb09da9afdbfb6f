"""The job `fill`: serve a model on the simulated GPU, and keep what the engine compiled."""

import json
import os
import resource
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from probe.child import Context
from probe.compilers.deferred import refuse_stand_ins
from probe.job import RECIPE, Case, Job
from probe.runner import Runner
from probe.serve import check as serve
from probe.serve import libraries
from probe.serve.run import Run, Served, hand_over, load_server, run_engine
from probe.warm import changes, coverage, factors, folder, kinds, untimed
from probe.warm.shipped.seed import link_driver

_USUAL_ROOT = Path("/tmp/kmatrix")  # where a stack's image has its caches
_IN_AN_IMAGE = "/opt/kmatrix/warm"
_VARIANTS = RECIPE / "variants.py"

# By kind of note and then by its words, the kernels that it is about.
Notes = defaultdict[str, defaultdict[str, set[str]]]


def fill(runner: Runner) -> list[Case]:
    """Return the cases of `serve`, with the `folder`, `variables` and `manifest` in the data."""
    return serve.check(runner, serve.EngineCase("probe.warm.fill:run"))


def run(context: Context, log: str, report_file: str) -> None:
    """Run the engine on empty caches, and write the warm folder if it answered every request."""
    job, scratch = context.job, context.scratch
    _allow_many_sockets()
    (scratch / "home").mkdir()
    (scratch / "notes.jsonl").touch()
    with _cache_root(job) as root:
        variables = _production_variables(job, root)
        only_now = {
            "HOME": str(scratch / "home"),
            untimed.NOTES: str(scratch / "notes.jsonl"),
            # Triton's text forms of a kernel are ten times its size, and graphs would bundle them.
            "TRITON_STORE_BINARY_ONLY": "1",
            "LIBRARY_PATH": _with_the_drivers_stub(os.environ.get("LIBRARY_PATH", "")),
            **link_driver(root),
        }
        steps = partial(coverage.fill, options=list(load_server().OPTIONS))
        patches = [Path(untimed.__file__), *([_VARIANTS] if _VARIANTS.exists() else [])]
        caches = [root, scratch / "home"]
        filling = Run(root, variables | only_now, steps, patches, defer_below=caches)
        served = run_engine(context, Path(log), filling)
        if not served.failure:
            _keep(context, root, variables, served)
    hand_over(served, Path(report_file))


def _allow_many_sockets() -> None:
    """Raise the limit on open files, which is often below the requests of one full batch."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65535), most))


def _with_the_drivers_stub(search_path: str) -> str:
    """Let modules link with -lcuda, as they can where a container is given a GPU's driver."""
    stubs = f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/lib64/stubs"
    return f"{search_path}:{stubs}" if search_path else stubs


@contextmanager
def _cache_root(job: Job) -> Iterator[Path]:
    """Create the folder of the caches, at the path that they will have in production too."""
    if job["disposable"] and not _USUAL_ROOT.exists():
        root = _USUAL_ROOT
    else:  # another engine or another fill may be using the usual one
        root = Path(tempfile.mkdtemp(prefix="kmatrix-caches-", dir="/tmp"))
    try:
        yield root
    finally:
        shutil.rmtree(root, ignore_errors=True)


def _production_variables(job: Job, root: Path) -> dict[str, str]:
    """Create the empty caches, and return the variables that production must share with us."""
    # A user with no account has no name, which torch asks for. Only Python reads this variable.
    name = {"LNAME": os.environ.get("LNAME", job["engine"]["name"])}
    caches = libraries.empty_caches(job, root)
    return {**name, **job["model"]["env"], **caches, **job["engine"]["warm"]["env"]}


def _keep(context: Context, root: Path, variables: dict[str, str], served: Served) -> None:
    """Write the warm folder and its overlay, and add them to the report."""
    job, notes = context.job, _read_notes(context.scratch / "notes.jsonl")
    written = changes.files(root) | changes.home_caches(context.scratch / "home")
    kept = _choose(written, job["engine"], notes)
    overlay = _outside_the_caches(context, root, notes)
    manifest = _manifest(job, root, variables) | {
        "kernels": _count(kept),
        "has_graphs": not notes[untimed.TIMED],
        "left_to_the_gpu": _phrases(notes[untimed.LEFT] | notes[untimed.TIMED]),
        "decided_without_timing": _phrases(notes[untimed.DECIDED]),
        "not_kept": _phrases(notes[untimed.NOT_KEPT] | notes[untimed.TIMED]),
    }
    result = context.scratch / "result"
    caches = [path.name for path in root.iterdir() if path.is_dir()]
    folder.write(result / "warm", manifest, caches, kept)
    folder.write_overlay(result / "overlay", job["engine"]["module"], overlay)
    refuse_stand_ins(result)
    served.report["data"] |= {
        "folder": str(result),
        "variables": variables | {folder.VARIABLE: job.get("warm_at", _IN_AN_IMAGE)},
        "manifest": manifest,
    }
    decisions = _phrases(notes[untimed.DECIDED])
    served.report["notes"] += [f"with no GPU to time it on, {each}" for each in decisions]


def _choose(
    written: Mapping[str, Path], engine: Mapping[str, Any], notes: Notes
) -> dict[str, Path]:
    """Return the files to keep, and note the measurements that are left out."""
    kept = {}
    for name, path in written.items():
        is_timed_graph = notes[untimed.TIMED] and kinds.is_graph(name, engine)
        if measurement := kinds.measurement(name, engine):
            notes[untimed.LEFT][measurement].add("")
        elif not is_timed_graph and not kinds.is_needless(name, engine):
            kept[name] = path
    return kept


def _outside_the_caches(context: Context, root: Path, notes: Notes) -> list[Path]:
    """Return the files for an image's overlay, and note the compiled ones that cannot be kept."""
    lost = changes.in_temporary_folder(context.started, root)
    in_packages = changes.in_packages(context.started)
    if not context.job["disposable"]:  # there will be no image
        lost, in_packages = lost + in_packages, []
    engine = context.job["engine"]
    for name in map(str, lost):
        if kinds.is_kernel(name) or kinds.is_graph(name, engine):
            notes[untimed.NOT_KEPT]["what was compiled outside every cache"].add(name)
    return [path for path in in_packages if not kinds.measurement(str(path), engine)]


def _manifest(job: Job, root: Path, variables: dict[str, str]) -> dict[str, Any]:
    """Return what warm.json says of the model, the GPU and the environment."""
    model, engine, server = job["model"], job["engine"], load_server()
    own = (*engine["warm"]["keyed_on"], *server.keyed_variables(root))
    keyed_on = sorted({*factors.KEYED_ON, *own, *variables} - {"LNAME"})
    return {
        "format": folder.FORMAT,
        "model": model["name"],
        "served_as": model["served_as"],
        "engine": engine["name"],
        "args": model["args"],
        "env": model["env"],
        "device": job["simulated"]["profile"],
        "gpu": job["simulated"]["name"],
        "root": str(root),
        "variables": variables,
        "config": json.loads((libraries.MODEL / "config.json").read_bytes()),
        **factors.installation(job),
        "keyed_on": keyed_on,
        "keyed_values": factors.variables({**os.environ, **variables}, keyed_on),
    }


def _count(kept: Mapping[str, Path]) -> dict[str, int]:
    """Count the kernels by cache. Inductor's graphs count under its name, wherever they lie."""
    counts = Counter(name.partition("/")[0] for name in kept if kinds.is_kernel(name))
    counts.update("inductor" for name in kept if kinds.is_inductor_graph(name))
    return dict(sorted(counts.items()))


def _read_notes(file: Path) -> Notes:
    notes: Notes = defaultdict(lambda: defaultdict(set))
    for kind, what, name in map(json.loads, file.read_text("utf-8").splitlines()):
        notes[kind][what].add(name)
    return notes


def _phrases(notes: Mapping[str, set[str]]) -> list[str]:
    """Return each note's words, with some of the names that it is about."""
    named = {what: folder.some(sorted(filter(None, names))) for what, names in notes.items()}
    return sorted(f"{what} ({names})" if names else what for what, names in named.items())
