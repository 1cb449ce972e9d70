"""Serve the parent on an inherited socket, and die when that closes."""

import cyborg.cmd  # noqa: F401 (chooses eventlet or native threads, so it is first)

# isort: split
import os
import shutil
import socket
import sys
import threading
from typing import Any

from accel_lifecycle.sim._runtime import channel


class _Loading:
    """Holds calls back until Cyborg is imported, which takes seconds."""

    def __init__(self) -> None:
        self.loaded = threading.Event()
        self.services: object = None

    def __getattr__(self, name: str) -> Any:
        self.loaded.wait()
        return getattr(self.services, name)


def main(descriptor: str, folder: str) -> None:
    target = _Loading()
    parent = channel.Channel(socket.socket(fileno=int(descriptor)), target)

    def serve() -> None:
        parent.serve()
        # The parent kills us when it ends in good order, so it was killed itself.
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    server = threading.Thread(target=serve, daemon=True)
    server.start()

    from accel_lifecycle.sim._cyborg import services

    target.services = services.Services(parent)
    target.loaded.set()
    server.join()


if __name__ == '__main__':
    main(*sys.argv[1:])
