"""Give pip's CUDA toolkit the layout of NVIDIA's installer, in the folder named by the argument.

The wheels of CUDA 13 and later share one folder. It lacks three things that build scripts and JIT
compilers link against: `lib64`, libraries without a version in their names, and a stub of libcuda.
"""

import re
import subprocess
import sys
from pathlib import Path

_STUB_LIBRARY = 34  # CUDA_ERROR_STUB_LIBRARY, which is what NVIDIA's own stub answers
# cuda.h declares other versions of its functions under each of these.
_HEADER_MODES = ((), ("-D__CUDA_API_VERSION_INTERNAL",), ("-DCUDA_API_PER_THREAD_DEFAULT_STREAM",))


def find_toolkit() -> Path:
    for entry in sys.path[1:]:
        compilers = sorted(Path(entry).glob("nvidia/cu[0-9]*/bin/nvcc"))
        if compilers:
            return compilers[-1].parents[1]
    sys.exit(
        "error: pip_toolkit: pip has installed no nvcc; add cuda-toolkit[nvcc,cccl,crt,nvvm] of "
        "CUDA 13 or later to the base's pip list"
    )


def link(path: Path, target: str) -> None:
    """Make a symbolic link, unless a wheel has put something there already."""
    if not path.exists():
        path.symlink_to(target)


def driver_functions(include: Path) -> list[str]:
    """Return the name of every function that the toolkit's cuda.h declares."""
    names: set[str] = set()
    for mode in _HEADER_MODES:
        command = ["cc", "-E", "-P", *mode, f"-I{include}", str(include / "cuda.h")]
        header = subprocess.check_output(command, text=True)
        names.update(re.findall(r"\bCUresult\s+(cu[A-Z]\w*)\s*\(", header))
    return sorted(names)


def write_driver_stub(include: Path, stub: Path) -> None:
    """Compile a libcuda to link against. At run time the host's driver takes its place."""
    functions = driver_functions(include)
    source = "".join(f"int {name}(void) {{ return {_STUB_LIBRARY}; }}\n" for name in functions)
    stub.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", str(stub)]
    subprocess.run(command, input=source, text=True, check=True)


def main(home: Path) -> None:
    toolkit = find_toolkit()
    link(home, str(toolkit))
    if home.resolve() != toolkit.resolve():
        sys.exit(f"error: pip_toolkit: the image already has another toolkit at {home}")
    libraries = toolkit / "lib"
    link(toolkit / "lib64", "lib")
    for library in sorted(libraries.glob("lib*.so.[0-9]*")):
        link(libraries / f"{library.name.partition('.so.')[0]}.so", library.name)
    if not (toolkit / "include" / "cuda.h").exists():
        sys.exit("error: pip_toolkit: cuda.h is missing; add cuda-toolkit[cudart] to the pip list")
    try:
        write_driver_stub(toolkit / "include", libraries / "stubs" / "libcuda.so")
    except FileNotFoundError:
        sys.exit("error: pip_toolkit: nvcc needs a C compiler; add g++ to the base's apt list")
    # Without this, what is linked against the toolkit loads only once torch has loaded it too.
    Path("/etc/ld.so.conf.d/cuda.conf").write_text(f"{home}/lib64\n")
    subprocess.run(["ldconfig"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
