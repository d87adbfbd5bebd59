"""A proxy on loopback that holds each HTTP request back for a while, and counts it (Linux).

Each connection has its own threads, so requests wait side by side, as they do on a network.
Bodies are passed on inside the kernel, so that the proxy takes little from the job's cores.
"""

import fcntl
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

_PIPE_BYTES = 2**20
_HEAD_BYTES = 2**14


class DelayingProxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream_port = upstream_port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.delay = 0.0  # in seconds
        self.requests: list[str] = []  # such as "GET /bucket/key"


@contextmanager
def delaying_proxy(upstream_port: int) -> Iterator[DelayingProxy]:
    with DelayingProxy(upstream_port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def kind_of(request: str) -> str:
    """Name a request as S3 does, where a listing is a GET and a bulk delete is a POST."""
    if re.search(r"[?&]list-type=", request):
        return "LIST"
    return "DELETE" if re.search(r"\?delete\b", request) else request.partition(" ")[0]


class _Connection(BaseRequestHandler):
    server: DelayingProxy

    def handle(self) -> None:
        client = self.request
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            for each in (client, upstream):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=_pass_answers, args=(upstream, client), daemon=True)
            answers.start()
            with suppress(OSError), _pipe() as pipe:
                while head := _read_head(client):
                    self.server.requests.append(head.partition(b" HTTP/")[0].decode())
                    time.sleep(self.server.delay)
                    upstream.sendall(head)
                    if length := re.search(rb"(?im)^content-length: *(\d+)", head):
                        _copy(client, upstream, pipe, int(length[1]))
            with suppress(OSError):
                upstream.shutdown(socket.SHUT_RDWR)
            answers.join()


def _read_head(client: socket.socket) -> bytes:
    """Read a request's line and headers, and nothing of its body. Return none at the end."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (waiting := client.recv(_HEAD_BYTES, socket.MSG_PEEK)):
            return b""
        end = (head + waiting).find(b"\r\n\r\n")
        head += client.recv(len(waiting) if end < 0 else end + 4 - len(head))
    return head


def _pass_answers(upstream: socket.socket, client: socket.socket) -> None:
    with suppress(OSError), _pipe() as pipe:
        _copy(upstream, client, pipe, 2**62)
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, target: socket.socket, pipe: tuple[int, int], size: int) -> None:
    while size and (held := os.splice(source.fileno(), pipe[1], min(size, _PIPE_BYTES))):
        size -= held
        while held:
            held -= os.splice(pipe[0], target.fileno(), held)


@contextmanager
def _pipe() -> Iterator[tuple[int, int]]:
    ends = os.pipe()
    try:
        with suppress(PermissionError):  # A user may have only so many large pipes.
            fcntl.fcntl(ends[1], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        yield ends
    finally:
        for end in ends:
            os.close(end)
