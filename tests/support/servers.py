"""Real servers on loopback. Each stops when its `with` ends."""

import base64
import contextlib
import functools
import hashlib
import http.server
import random
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from kmatrix.host import apt
from kmatrix.images import bootstrap
from kmatrix.store import Store
from tests.tiny.source.make_wheel import write_wheel

PORTS = range(21000, 21500)  # what a second daemon reaches of this host's loopback


def free_port():
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError(f"no port of {PORTS} is free")


def wait_until(is_ready, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := is_ready()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(command, log, **options):
    with log.open("w") as file:
        child = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(60)
        except subprocess.TimeoutExpired:
            child.kill()


def debian_programs(name, suite, *packages):
    """A folder with these packages unpacked, kept between runs."""
    if obstacle := bootstrap.obstacle():
        pytest.skip(f"{name} comes from Debian, and {obstacle}")
    return Store.default().ensure("tools", name, functools.partial(apt.unpack, packages, suite))


@contextlib.contextmanager
def git_server(folder):
    port = free_port()
    # Started directly: `git daemon` would leave this child behind when it is stopped.
    helpers = subprocess.check_output(["git", "--exec-path"], text=True).strip()
    command = [f"{helpers}/git-daemon", "--export-all", f"--base-path={folder}"]
    with running([*command, "--listen=127.0.0.1", f"--port={port}"], folder / "daemon.log"):
        wait_until(lambda: _listens(port), "git daemon")
        yield f"git://127.0.0.1:{port}"


@contextlib.contextmanager
def registry(folder):
    program = shutil.which("docker-registry") or (
        debian_programs("registry", apt.host_suite() or "stable", "docker-registry")
        / "usr/bin/docker-registry"
    )
    port = free_port()
    (folder / "config.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\n"
        f"http: {{addr: '127.0.0.1:{port}'}}\n"
    )
    with running([program, "serve", folder / "config.yml"], folder / "registry.log"):
        wait_until(lambda: _listens(port), "the registry")
        yield f"127.0.0.1:{port}"


@dataclass
class Index:
    """A package index that wants a password."""

    folder: Path
    port: int = 0
    password: str = "s3cret-w0rd"
    requests: list = field(default_factory=list)

    @property
    def url(self):
        return f"http://someone:{self.password}@127.0.0.1:{self.port}"

    def add(self, path):
        project = self.folder / path.name.split("-")[0].replace("_", "-")
        project.mkdir(exist_ok=True)
        shutil.move(path, project / path.name)
        files = [each for each in sorted(project.iterdir()) if each.name != "index.html"]
        links = (
            f'<a href="{f.name}#sha256={hashlib.sha256(f.read_bytes()).hexdigest()}">{f.name}</a>'
            for f in files
        )
        (project / "index.html").write_text("<!DOCTYPE html>" + "\n".join(links))
        return project / path.name

    def add_wheel(self, name, version, files=None, **more):
        content = {f"{name}/__init__.py": ""} if files is None else files
        encoded = {member: text.encode() for member, text in content.items()}
        return self.add(write_wheel(self.folder, name, version, encoded, **more))


@contextlib.contextmanager
def package_index(folder):
    index = Index(folder)
    expected = "Basic " + base64.b64encode(f"someone:{index.password}".encode()).decode()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            index.requests.append(self.path)
            if self.headers["Authorization"] == expected:
                return super().send_head()
            return self.send_error(401)

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), handler) as server:
        index.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield index
        server.shutdown()


@contextlib.contextmanager
def answering(answer):
    """`answer(request)` gives (status, headers, body) for each GET. Yields HOST:PORT."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class Gate:
    """A way to a server that can hold a conversation at some words, as a stalled network does."""

    def __init__(self):
        self.port = free_port()
        self.reached, self._released = threading.Event(), threading.Event()
        self._words = None
        self.connections = 0

    def hold(self, words):
        """All up to their end gets through, in either direction, and the rest waits."""
        self.reached, self._released = threading.Event(), threading.Event()
        self._words = words

    def release(self):
        self._words = None
        self._released.set()

    def copy(self, source, target):
        try:
            while chunk := source.recv(1 << 20):
                if (words := self._words) and words in chunk:
                    released, (before, _, chunk) = self._released, chunk.partition(words)
                    target.sendall(before + words)
                    self.reached.set()
                    released.wait()
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)
        except OSError:
            for each in (source, target):
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def gate(server):
    """On loopback, before a port there or a socket's path."""
    made, is_port = Gate(), isinstance(server, int)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            made.connections += 1
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as far:
                if not far.connect_ex(("127.0.0.1", server) if is_port else str(server)):
                    back = threading.Thread(target=made.copy, args=[far, self.request], daemon=True)
                    back.start()
                    made.copy(self.request, far)
                    back.join()

    with http.server.ThreadingHTTPServer(("127.0.0.1", made.port), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield made
        finally:
            made.release()
            listening.shutdown()
