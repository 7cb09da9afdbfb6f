"""The probe's entry point. Each kind of process imports only what it needs.

python3 probe                         run the job.json beside this folder
python3 probe FOLDER                  run the one case that FOLDER describes
python3 probe --forkserver MODULE...  import the modules, and then fork for each case
python3 probe --compile-pool          answer the compiles of a check's cases
python3 probe --benchmark             time the kernels, once for each line of input
"""

import sys
from pathlib import Path

# Python put this folder first. Its parent holds the packages `probe` and `recipe`.
sys.path[0] = str(Path(__file__).resolve().parents[1])

# A library that parses sys.argv as it loads must not find our arguments there.
arguments, sys.argv[1:] = sys.argv[1:], []

if not arguments:
    from probe import handshake, supervisor

    handshake.await_host()
    supervisor.main()
elif arguments[0] == "--forkserver":
    from probe import forkserver

    forkserver.serve(arguments[1:])
elif arguments[0] == "--compile-pool":
    from probe.compilers import service

    service.serve()
elif arguments[0] == "--benchmark":
    from probe import handshake
    from probe.gpu import benchmark

    handshake.await_host()
    benchmark.main()
else:
    from probe import child

    child.main(Path(arguments[0]))
