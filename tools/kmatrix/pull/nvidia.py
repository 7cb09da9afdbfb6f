"""Decide whether an NVIDIA driver can run an image, by its CUDA and its NVIDIA_REQUIRE_CUDA."""

import operator
import re

from kmatrix.host.gpus import Gpu
from kmatrix.records.summary import CellSummary

VersionTuple = tuple[int, ...]  # empty if the version is not known

# For each major version of CUDA, the driver branch that came with each minor one from .0 on.
_BRANCHES_BY_MAJOR = {
    11: (450, 455, 460, 465, 470, 495, 510, 515, 520),
    12: (525, 530, 535, 545, 550, 555, 560, 565, 570, 575),
    13: (580, 590, 595),
}
_BRANCHES: dict[VersionTuple, int] = {
    (major, minor): branch
    for major, branches in _BRANCHES_BY_MAJOR.items()
    for minor, branch in enumerate(branches)
}
_NEWEST_CUDA = max(_BRANCHES)
_NEWEST_BRANCH = _BRANCHES[_NEWEST_CUDA]
_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_VERSION = r"[0-9]{1,9}(?:\.[0-9]{1,9})*"
_MINIMUM_CUDA = re.compile(rf"cuda>=({_VERSION})")


def refusal(card: CellSummary, gpu: Gpu) -> str:
    """Return why a GPU's driver cannot run an image. It is empty if it can, or if it is unknown."""
    driver = _parse(gpu.driver)
    if not driver:
        return ""
    cuda = cuda_of(card)
    if cuda and driver[0] < _oldest_branch(cuda):
        oldest = _oldest_branch(cuda)
        return f"CUDA {_format(cuda)} needs driver {oldest} or later, and this one is {gpu.driver}"
    if allows(card.require_cuda, gpu) is False:
        first = card.require_cuda.split()[0]
        minimum = _MINIMUM_CUDA.fullmatch(first)
        remedy = f"; {_branch(_parse(minimum[1])[:2])} or later meets it" if minimum else ""
        return f"its NVIDIA_REQUIRE_CUDA ({first}) refuses driver {gpu.driver}{remedy}"
    return ""


def warning(card: CellSummary, gpu: Gpu) -> str:
    """Return what could still go wrong with a driver that is not refused, or an empty string."""
    driver = _parse(gpu.driver)
    cuda = cuda_of(card)
    if not driver:
        branches = [_oldest_branch(cuda)] if cuda else []
        minimum = _MINIMUM_CUDA.match(card.require_cuda)
        if minimum:
            branches.append(_branch(_parse(minimum[1])[:2]))
        need = f"; it works with {max(branches)} or later" if branches else ""
        return f"the driver was not checked, since --driver was not given{need}"
    if not cuda:
        return "the driver may be too old: the image does not say which CUDA it has"
    if cuda > _NEWEST_CUDA and driver[0] > _NEWEST_BRANCH:
        return f"the driver may be too old: CUDA {_format(cuda)} is newer than this kmatrix"
    if driver[0] < _branch(cuda):
        return f"driver {gpu.driver} is older than CUDA {_format(cuda)}: it runs cubins, but no PTX"
    return ""


def cuda_of(card: CellSummary) -> VersionTuple:
    """Return the newer of nvcc's CUDA and torch's, since the driver has to load what both made."""
    torch = re.search(r"\+cu([0-9]{2})([0-9])\b", card.versions.get("torch", ""))
    of_torch = (int(torch[1]), int(torch[2])) if torch else ()
    of_toolkit = _parse(card.versions.get("toolkit", ""))[:2]
    return max(of_toolkit, of_torch)


def allows(expression: str, gpu: Gpu) -> bool | None:
    """Evaluate NVIDIA_REQUIRE_CUDA for a GPU. Return None if the result cannot be known.

    As in NVIDIA's container runtime, a space means "or" and a comma means "and".
    """
    alternatives = [
        [_evaluate(rule, gpu) for rule in alternative.split(",") if rule]
        for alternative in expression.split()
    ]
    if not alternatives or any(all(results) for results in alternatives):
        return True
    return False if all(False in results for results in alternatives) else None


def _evaluate(rule: str, gpu: Gpu) -> bool | None:
    """Evaluate one comparison such as `driver>=535`. Return None if it cannot be known."""
    match = re.fullmatch(r"(\w+)(!=|[<>]=?|=)(.+)", rule.lower())
    if not match:
        return None
    name, symbol, value = match.groups()
    compare = _OPERATORS[symbol]
    if name == "brand":
        # The brand is guessed from the GPU's name. Drivers give data-centre GPUs either of two.
        brands = {"geforce"} if "geforce" in gpu.name.lower() else {"nvidia", "tesla"}
        return bool(compare(value in brands, True))

    driver = _parse(gpu.driver)
    wanted = _parse(value)
    actual: VersionTuple = ()
    if name == "driver":
        actual = driver
    elif name == "arch":
        digits = gpu.arch[len("sm_") :]
        actual = _parse(f"{digits[:-1]}.{digits[-1:]}")
    elif name == "cuda" and driver:
        if driver[0] > _NEWEST_BRANCH and wanted[:2] > _NEWEST_CUDA:
            return None  # both are newer than our table
        supported = (cuda for cuda, branch in _BRANCHES.items() if branch <= driver[0])
        actual = max(supported, default=(10, 2))
    if not actual or not wanted:
        return None
    return bool(compare(_padded(actual), _padded(wanted)))


def _branch(cuda: VersionTuple) -> int:
    """Return the first driver that is known to have this CUDA, or else the first that may."""
    known = (branch for release, branch in _BRANCHES.items() if release >= cuda)
    return next(known, _NEWEST_BRANCH + 1)


def _oldest_branch(cuda: VersionTuple) -> int:
    """Return the oldest driver that loads this CUDA's cubins: that of its major version's .0."""
    return _branch((cuda[0], 0))


def _parse(text: str) -> VersionTuple:
    """Return the version with which a text starts."""
    match = re.match(_VERSION, text)
    return tuple(map(int, match[0].split("."))) if match else ()


def _padded(version: VersionTuple) -> VersionTuple:
    """Return a version with four parts, so that 12 and 12.0 compare as equal."""
    return (*version, 0, 0, 0)[:4]


def _format(version: VersionTuple) -> str:
    return ".".join(map(str, version))
