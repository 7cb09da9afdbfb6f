"""The probe runs one check inside an image. It needs only the standard library of Python 3.10.

The host sends a job (`job`). The `supervisor` picks the job's check (`checks/`, `gpu/`), which
starts its cases through the `runner`. Each case is a plain function in a `child` process, so a
crash or a hang costs that case alone, and the supervisor never imports the library. The results go
back to the host, which derives the status.

Recipes may import `probe.gpu`, `probe.library` and `probe.elf`, so those keep their public names.
"""
