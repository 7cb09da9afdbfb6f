"""Which NVIDIA driver an image needs: for its CUDA, and by its own NVIDIA_REQUIRE_CUDA."""

import operator
import re

from kmatrix.host.gpus import Gpu
from kmatrix.records.summary import CellSummary

Number = tuple[int, ...]

# The driver branch that came with each CUDA release.
_BRANCHES: dict[Number, int] = {
    **{(11, minor): n for minor, n in enumerate([450, 455, 460, 465, 470, 495, 510, 515, 520])},
    **{
        (12, minor): n for minor, n in enumerate([525, 530, 535, 545, 550, 555, 560, 565, 570, 575])
    },
    **{(13, minor): n for minor, n in enumerate([580, 590, 595])},
}
_NEWEST = max(_BRANCHES)
_OPERATORS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_OPERATORS |= {">": operator.gt, ">=": operator.ge}
_VERSION = r"[0-9]{1,9}(?:\.[0-9]{1,9})*"


def refusal(card: CellSummary, gpu: Gpu) -> str:
    """Why this driver cannot run the image; empty if it can, or if that is not known."""
    if not (driver := _number(gpu.driver)):
        return ""
    if (cuda := cuda_of(card)) and driver[0] < (floor := _branch((cuda[0], 0))):
        return f"CUDA {_text(cuda)} needs driver {floor} or later, and this one is {gpu.driver}"
    if allows(card.require_cuda, gpu) is False:
        first = card.require_cuda.split()[0]
        wanted = re.fullmatch(rf"cuda>=({_VERSION})", first)
        remedy = f"; {_branch(_number(wanted[1])[:2])} or later meets it" if wanted else ""
        return f"its NVIDIA_REQUIRE_CUDA ({first}) refuses driver {gpu.driver}{remedy}"
    return ""


def doubt(card: CellSummary, gpu: Gpu) -> str:
    """What could still go wrong with a driver that is not refused."""
    driver, cuda = _number(gpu.driver), cuda_of(card)
    if not driver:
        asked = re.match(rf"cuda>=({_VERSION})", card.require_cuda)
        floors = [_branch((cuda[0], 0))] if cuda else []
        floors += [_branch(_number(asked[1])[:2])] if asked else []
        need = f"; it works with {max(floors)} or later" if floors else ""
        return f"the driver was not checked, since --driver was not given{need}"
    if not cuda:
        return "the driver may be too old: the image does not say which CUDA it has"
    if cuda > _NEWEST and driver[0] > _BRANCHES[_NEWEST]:
        return f"the driver may be too old: CUDA {_text(cuda)} is newer than this kmatrix"
    if driver[0] < _branch(cuda):
        return f"driver {gpu.driver} is older than CUDA {_text(cuda)}: it runs cubins, but no PTX"
    return ""


def cuda_of(card: CellSummary) -> Number:
    """The newer of nvcc's and torch's: the driver has to load what both made."""
    torch = re.search(r"\+cu([0-9]{2})([0-9])\b", card.versions.get("torch", ""))
    of_torch = (int(torch[1]), int(torch[2])) if torch else ()
    return max(_number(card.versions.get("toolkit", ""))[:2], of_torch)


def allows(expression: str, gpu: Gpu) -> bool | None:
    """As NVIDIA's container runtime reads it: a space is "or", a comma "and". None: not known."""
    choices = [
        [_holds(rule, gpu) for rule in choice.split(",") if rule] for choice in expression.split()
    ]
    if not choices or any(all(rules) for rules in choices):
        return True
    return False if all(False in rules for rules in choices) else None


def _holds(rule: str, gpu: Gpu) -> bool | None:
    found = re.fullmatch(r"(\w+)(!=|[<>]=?|=)(.+)", rule.lower())
    if not found:
        return None
    name, compare, value = found[1], _OPERATORS[found[2]], found[3]
    if name == "brand":
        brands = {"geforce"} if "geforce" in gpu.name.lower() else {"nvidia", "tesla"}
        return bool(compare(value in brands, True))
    driver, wanted = _number(gpu.driver), _number(value)
    ours = {"driver": driver, "arch": _number(f"{gpu.arch[3:-1]}.{gpu.arch[-1]}")}.get(name)
    if name == "cuda" and driver:
        if driver[0] > _BRANCHES[_NEWEST] and wanted[:2] > _NEWEST:
            return None
        ours = max((cuda for cuda, n in _BRANCHES.items() if n <= driver[0]), default=(10, 2))
    return bool(compare(_padded(ours), _padded(wanted))) if ours and wanted else None


def _branch(cuda: Number) -> int:
    """The first driver that is known to have this CUDA, or else the first that may have it."""
    return next((n for each, n in _BRANCHES.items() if each >= cuda), _BRANCHES[_NEWEST] + 1)


def _number(text: str) -> Number:
    found = re.match(_VERSION, text)
    return tuple(map(int, found[0].split("."))) if found else ()


def _padded(number: Number) -> Number:
    return (*number, 0, 0, 0)[:4]


def _text(number: Number) -> str:
    return ".".join(map(str, number))
