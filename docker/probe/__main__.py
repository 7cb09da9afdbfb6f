"""`python3 probe` runs the job.json beside this folder; `python3 probe FOLDER` is one case.

`python3 probe --rounds` times kernels, as often as it is asked to.
`python3 probe --ahead MODULE...` imports those, and forks for each case.
"""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

if sys.argv[1:] == ["--rounds"]:
    from probe.gpu.rounds import main as rounds
    from probe.greeting import await_host

    await_host()
    rounds()
elif sys.argv[1:2] == ["--ahead"]:
    from probe.ahead import serve
    from probe.child import main as child

    modules, sys.argv[1:] = sys.argv[2:], []
    serve(modules, child)
elif len(sys.argv) > 1:
    from probe.child import main as child

    child(Path(sys.argv.pop()))
else:
    from probe.greeting import await_host
    from probe.supervisor import main

    await_host()
    main()
