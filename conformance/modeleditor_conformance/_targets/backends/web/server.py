"""Serves the page and its scripts on loopback, and carries tensors, which are too big for Playwright."""

from __future__ import annotations

import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_TYPES = {".mjs": "text/javascript", ".wasm": "application/wasm", ".html": "text/html"}
_PAGE = b'<!doctype html><title>modeleditor</title><link rel="icon" href="data:,">'


class PageServer(ThreadingHTTPServer):
    """The page reads `payload` with a GET of "payload", and replaces it with a POST."""

    def __init__(self, scripts: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {file.name: file for file in scripts.iterdir() if file.suffix in _TYPES}
        self.files["harness.mjs"] = Path(__file__).with_name("harness.mjs")
        self.payload = b""
        # Other users of this machine can reach the port, and must not see the model.
        self.prefix = f"/{secrets.token_hex(16)}"
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}/index.html"
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        prefix, _, name = self.path.rpartition("/")
        if prefix != self.server.prefix:
            self.send_error(404)
        elif name == "payload":
            self._send(name, self.server.payload)
        elif name == "index.html":
            self._send(name, _PAGE)
        elif name in self.server.files:
            self._send(name, self.server.files[name].read_bytes())
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        if self.path == f"{self.server.prefix}/payload":
            self.server.payload = self.rfile.read(int(self.headers["Content-Length"]))
            self._send("payload", b"")
        else:
            self.send_error(404)

    def _send(self, name: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", _TYPES.get(Path(name).suffix, "application/octet-stream"))
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
