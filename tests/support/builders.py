"""Serve a second daemon's BuildKit on a socket, for a buildx builder with the `remote` driver."""

import contextlib
import os
import socketserver
import subprocess
import threading


@contextlib.contextmanager
def buildkit_socket(path, env):
    """Yield the address for `docker buildx create --driver=remote`. `env` selects the daemon."""
    children = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            command = [f"{plugins}/docker-buildx", "dial-stdio"]
            ends = {"stdin": self.request, "stdout": self.request, "stderr": subprocess.DEVNULL}
            child = subprocess.Popen(command, env=os.environ | env, **ends)
            children.append(child)
            child.wait()

    # Run the plugin directly: `docker buildx` would leave it behind when it is stopped.
    plugins = env["PATH"].partition(":")[0].replace("/usr/bin", "/usr/libexec/docker/cli-plugins")
    with socketserver.ThreadingUnixStreamServer(str(path), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"unix://{path}"
        finally:
            server.shutdown()
            for child in children:
                child.kill()
    path.unlink()
