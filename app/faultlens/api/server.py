"""Listening for requests."""

import logging
import socket
from typing import Any

import uvicorn
from uvicorn.config import LOGGING_CONFIG
from uvicorn.supervisors import Multiprocess


def bind(host: str, port: int) -> socket.socket:
    family, kind, protocol, _, address = socket.getaddrinfo(
        host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
    )[0]
    listener = socket.socket(family, kind, protocol)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(address)
    listener.set_inheritable(True)
    return listener


class QuietUpgrades(logging.Filter):
    """Java's HttpClient offers HTTP/2 with every request, and uvicorn would log two lines for each."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(("Unsupported upgrade", "No supported WebSocket"))


def run(listener: socket.socket, workers: int) -> None:
    log_config: dict[str, Any] = LOGGING_CONFIG | {"filters": {"upgrades": {"()": QuietUpgrades}}}
    log_config["loggers"] = LOGGING_CONFIG["loggers"] | {
        "uvicorn.error": {"level": "INFO", "filters": ["upgrades"]},
        "faultlens": {"level": "INFO", "handlers": ["default"]},
    }
    config = uvicorn.Config(
        "faultlens.api.app:create_worker",
        factory=True,
        workers=workers,
        http="zttp",  # httptools drops the body of a request that offers an HTTP/2 upgrade
        ws="none",
        lifespan="on",
        log_config=log_config,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than the pause between a line's measurements, and than a proxy's 60 s
        timeout_worker_healthcheck=60,
    )
    if workers > 1:
        Multiprocess(config, sockets=[listener]).run()
    else:
        uvicorn.Server(config).run(sockets=[listener])
