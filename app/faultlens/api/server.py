"""Listening for requests."""

import gc
import os
import signal
import socket
import sys
import tempfile

import uvicorn
from uvicorn.supervisors import Multiprocess

from faultlens.api import logs
from faultlens.settings import Settings

GRACE_SECONDS = 30


def bind(host: str, port: int) -> socket.socket:
    family, kind, protocol, _, address = socket.getaddrinfo(
        host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
    )[0]
    listener = socket.socket(family, kind, protocol)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(address)
    listener.set_inheritable(True)
    return listener


def run(listener: socket.socket, settings: Settings) -> None:
    config = uvicorn.Config(
        "faultlens.api.app:create_worker",
        factory=True,
        workers=settings.workers,
        http="zttp",  # httptools drops the body of a request that offers an HTTP/2 upgrade
        ws="none",
        lifespan="on",
        log_config=logs.configuration(settings.log_level),
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than the pause between a line's measurements, and than a proxy's 60 s
        timeout_graceful_shutdown=GRACE_SECONDS,
        timeout_worker_healthcheck=60,
    )
    # uvicorn raises the signal again when it has stopped, and the default action would skip the cleaning up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The counts are memory-mapped, and touching a mapped file on a full disk kills the process.
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="faultlens-metrics-", dir=in_memory) as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        if settings.workers > 1:
            gc.enable()
            Multiprocess(config, sockets=[listener]).run()
        else:
            uvicorn.Server(config).run(sockets=[listener])
