"""A relay before a server's socket, which counts what travels."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pg_bayes.client.cluster import PORT


@dataclass
class Traffic:
    """The bytes so far, in each direction."""

    asked: int = 0
    answered: int = 0


@contextmanager
def counting_proxy(folder: Path, server_folder: Path) -> Iterator[Traffic]:
    """Let clients whose host is `folder` reach the server whose socket is in `server_folder`."""
    traffic, name, lock = Traffic(), f".s.PGSQL.{PORT}", threading.Lock()

    def relay(source: socket.socket, target: socket.socket, direction: str) -> None:
        with suppress(OSError):
            while data := source.recv(2**16):
                with lock:
                    setattr(traffic, direction, getattr(traffic, direction) + len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.socket(socket.AF_UNIX) as server:
                server.connect(str(server_folder / name))
                asking = (self.request, server, "asked")
                threading.Thread(target=relay, args=asking, daemon=True).start()
                relay(server, self.request, "answered")

    with socketserver.ThreadingUnixStreamServer(str(folder / name), Handler) as proxy:
        proxy.daemon_threads = True
        (folder / name).chmod(0o777)  # a server that root starts runs as another user
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield traffic
        finally:
            proxy.shutdown()
