"""Stands for the command `vllm`. It compiles with the real `cc`, and answers as vLLM's server does.

Its kernels are for odd and for even prompts, and its graph is an empty file.
"""

import argparse
import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

CACHE = Path(os.environ.get("VLLM_CACHE_ROOT") or Path.home() / "vllm")


def forward(prompt):
    kernel = CACHE / f"{len(prompt) % 2}.o"
    if not kernel.exists():
        subprocess.run(["cc", "-c", "-xc", os.devnull, "-o", kernel], check=True)
    return sum(prompt)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"data": [{"max_model_len": 256}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answers = [[forward(prompt)] * body["max_tokens"] for prompt in body["prompt"]]
        self.answer({"choices": [{"token_ids": tokens} for tokens in answers]})

    def answer(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


parser = argparse.ArgumentParser()
parser.add_argument("words", nargs=2)
parser.add_argument("--port", type=int)
options = parser.parse_known_args()[0]
Path(options.words[1], "config.json").read_bytes()
CACHE.mkdir(exist_ok=True)
subprocess.run(["cc", "--version"], check=True)
if not (CACHE / "graph").exists():
    print("saved AOT compiled function to graph", flush=True)
    (CACHE / "graph").touch()
HTTPServer(("127.0.0.1", options.port), Handler).serve_forever()
