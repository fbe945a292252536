"""Serves the page and its scripts on loopback, and carries tensors, which are too big for Playwright."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_TYPES = {".mjs": "text/javascript", ".wasm": "application/wasm", ".html": "text/html"}
_PAGE = b'<!doctype html><title>modeleditor</title><link rel="icon" href="data:,">'


class PageServer(ThreadingHTTPServer):
    """A GET of "payload" gives the page the `outgoing` buffers, end to end, and a POST sets `incoming`."""

    def __init__(self, files: Iterable[Path]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {file.name: file for file in files if file.suffix in _TYPES}
        self.outgoing: Sequence[Any] = ()
        self.incoming = bytearray()
        # Other users of this machine can reach the port, and must not see the model.
        self.prefix = f"/{secrets.token_hex(16)}"
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}/index.html"
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that dies breaks its connections, and the call that was under way says so."""


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        prefix, _, name = self.path.rpartition("/")
        if prefix != self.server.prefix:
            self.send_error(404)
        elif name == "payload":
            self._send(name, *self.server.outgoing)
        elif name == "index.html":
            self._send(name, _PAGE)
        elif name in self.server.files:
            self._send(name, self.server.files[name].read_bytes())
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        if self.path == f"{self.server.prefix}/payload":
            self.server.incoming = bytearray(int(self.headers["Content-Length"]))
            self.rfile.readinto(self.server.incoming)
            self._send("payload")
        else:
            self.send_error(404)

    def _send(self, name: str, *parts: Any) -> None:
        self.send_response(200)
        self.send_header("Content-Type", _TYPES.get(Path(name).suffix, "application/octet-stream"))
        self.send_header("Content-Length", str(sum(map(len, parts))))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.writelines(parts)

    def log_message(self, format: str, *args: object) -> None:
        pass
