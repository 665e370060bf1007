"""The servers that faultlens is measured against, each on the server's core."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from fastapi import FastAPI

from harness import ROOT, SHARED
from load import SERVER_CORE, free_port

MLSERVER = Path(os.environ.get("MLSERVER_ENVIRONMENT", ROOT / ".venv-mlserver"))

empty = FastAPI()


@empty.post("/score")
async def nothing():
    return None


@contextmanager
def _running(command, port, ready, **options):
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*SERVER_CORE, *map(str, command)], **options) as process:
        try:
            deadline = time.monotonic() + 120
            while True:
                with suppress(httpx.TransportError):
                    if httpx.get(url + ready, trust_env=False).is_success:
                        break
                assert process.poll() is None, command
                assert time.monotonic() < deadline, command
                time.sleep(0.1)
            yield url
        finally:
            process.terminate()


def _uvicorn(app, folder, parser):
    port = free_port()
    options = ["--app-dir", folder, "--port", port, "--http", parser, "--no-access-log", "--log-level", "warning"]
    return _running([sys.executable, "-B", "-m", "uvicorn", app, *options], port, "/docs")


def plain_fastapi():
    return _uvicorn("baseline:app", SHARED, "httptools")


def empty_route():
    return _uvicorn("peers:empty", ROOT / "benchmarks", "zttp")


@contextmanager
def mlserver():
    """With no worker hop, access log, metrics or compression."""
    if not (MLSERVER / "bin/mlserver").exists():
        subprocess.run([sys.executable, "-m", "venv", MLSERVER], check=True)
        # pip's resolver gives up on MLServer's dependencies.
        subprocess.run([MLSERVER / "bin/pip", "install", "--quiet", "uv"], check=True)
        packages = ["mlserver==1.7.1", "scikit-learn", "httptools", "orjson"]
        subprocess.run([MLSERVER / "bin/uv", "pip", "install", "--quiet", "--python", MLSERVER, *packages], check=True)
    port = free_port()
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "metrics_endpoint": None}
    settings |= {"parallel_workers": 0, "debug": False, "gzip_enabled": False}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "settings.json").write_text(json.dumps(settings))
        Path(folder, "model-settings.json").write_text(
            json.dumps({"name": "m", "implementation": "mlserver_runtime.Recipe"})
        )
        environment = os.environ | {"PYTHONPATH": f"{SHARED}:{ROOT / 'benchmarks'}", "PYTHONDONTWRITEBYTECODE": "1"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with _running(
            [MLSERVER / "bin/mlserver", "start", folder],
            port,
            "/v2/models/m/ready",
            env=environment,
            cwd=folder,
            **quiet,
        ) as url:
            yield f"{url}/v2/models/m/infer"


def as_tensor(rows):
    values = rows.to_numpy()
    return json.dumps(
        {"inputs": [{"name": "x", "shape": values.shape, "datatype": "FP64", "data": values.ravel().tolist()}]}
    )
