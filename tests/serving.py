"""A real `transformers serve` on loopback. Import `served_smol`, and mark the test `pretrained`."""

import http.client
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

import interp

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PATIENCE_SECONDS = 600  # The first start downloads the model.


@pytest.fixture(scope="module")
def served_smol(tmp_path_factory):
    with serving(SMOL, tmp_path_factory.mktemp("serve") / "server.log") as server:
        yield server


@contextmanager
def serving(model, log):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _healthy(port):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"transformers serve did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.2)
        yield interp.Server(f"http://127.0.0.1:{port}/v1", model)
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _healthy(port):
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except OSError:
        return False
