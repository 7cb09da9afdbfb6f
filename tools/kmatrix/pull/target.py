"""Describe the machine that an image is for: this one, or the one that flags describe."""

import platform
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kmatrix.errors import InputError, suggest
from kmatrix.host.gpus import Gpu

NO_GPU = "none"
CPUS = {"amd64": "amd64", "x86_64": "amd64", "arm64": "arm64", "aarch64": "arm64"}
_MODELS = {
    "sm_75": "T4",
    "sm_80": "A100 A800 A30",
    "sm_86": "A10 A10G A40",
    "sm_89": "L4 L20 L40 L40S",
    "sm_90": "H100 H200 H800 H20 GH200",
    "sm_100": "B100 B200 GB200",
    "sm_103": "B300 GB300",
    "sm_121": "GB10",
    "gfx908": "MI100",
    "gfx90a": "MI210 MI250 MI250X",
    "gfx942": "MI300 MI300A MI300X MI308X MI325X",
    "gfx950": "MI350 MI350X MI355 MI355X",
}
_ARCHS = {model: arch for arch, models in _MODELS.items() for model in models.split()}
_WITH_GRACE = ("GH200", "GB200", "GB300", "GB10")  # on one board with an Arm CPU


@dataclass(frozen=True)
class Target:
    """The CPU and the GPUs that an image has to run on."""

    cpu: str
    gpus: tuple[Gpu, ...] = ()

    @classmethod
    def describe(
        cls, detected: Sequence[Gpu], gpu: str | None, cpu: str | None, driver: str | None
    ) -> "Target":
        """Return this host, with whatever `--gpu`, `--cpu` and `--driver` replace."""
        if gpu is None:
            gpus = tuple(detected)
        elif gpu.lower() == NO_GPU:
            gpus = ()
        else:
            named = named_gpu(gpu)
            drivers = {local.platform: local.driver for local in detected}
            gpus = (replace(named, driver=drivers.get(named.platform, "")),)
        if driver is not None:
            _check_driver(driver, gpus)
            gpus = tuple(replace(device, driver=driver) for device in gpus)
        if not cpu and gpu and model_of(gpu) in _WITH_GRACE:
            cpu = "arm64"
        machine = cpu or platform.machine().lower()
        return cls(CPUS.get(machine, machine), gpus)

    def __str__(self) -> str:
        counts = Counter(
            f"{label(gpu)}, driver {gpu.driver}" if gpu.driver else label(gpu) for gpu in self.gpus
        )
        kinds = [f"{count} x {kind}" if count > 1 else kind for kind, count in counts.items()]
        return f"{'; '.join(kinds) or 'no GPU'}, on {self.cpu}"


def _check_driver(driver: str, gpus: Sequence[Gpu]) -> None:
    """Raise InputError unless `--driver` looks like the version of a driver."""
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,9}){0,3}", driver):
        raise InputError(f"--driver {driver!r} is not a version", hint="as in 580.65.06")
    if any(gpu.platform == "cuda" for gpu in gpus) and int(driver.partition(".")[0]) < 100:
        hint = "give the driver's, as in 580.65.06; nvidia-smi shows both"
        raise InputError(f"--driver {driver} looks like a version of CUDA", hint=hint)


def label(gpu: Gpu) -> str:
    """Return a GPU's name for messages, such as "H100 (sm_90)"."""
    return gpu.arch if gpu.name == gpu.arch else f"{gpu.name} ({gpu.arch})"


def model_of(name: str) -> str | None:
    """Return the known model in a GPU's name: H100 for "NVIDIA H100 80GB HBM3"."""
    return next((word for word in re.findall(r"[A-Z0-9]+", name.upper()) if word in _ARCHS), None)


def named_gpu(text: str) -> Gpu:
    """Parse `--gpu`: a model, an arch such as gfx942 or sm_90a, or a capability such as 9.0."""
    word = text.strip().lower()
    nvidia_arch = re.fullmatch(r"sm_?([0-9]{2,3})[af]?", word)
    capability = re.fullmatch(r"([0-9]{1,2})\.([0-9])", word)
    amd_arch = re.fullmatch(r"(gfx[0-9a-f]{3,4})(:\S+)?", word)
    model = model_of(text)
    if nvidia_arch:
        name = arch = f"sm_{nvidia_arch[1]}"
    elif capability:
        name = arch = f"sm_{capability[1]}{capability[2]}"
    elif amd_arch:
        name = arch = amd_arch[1]
    elif model:
        name, arch = model, _ARCHS[model]
    else:
        hint = f"give its arch, as in sm_90 or gfx942, or {suggest(text.upper(), _ARCHS)}"
        raise InputError(f"--gpu {text!r} is not a GPU that kmatrix knows by name", hint=hint)
    return Gpu("rocm" if arch.startswith("gfx") else "cuda", name, arch, "")
