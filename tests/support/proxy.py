"""A proxy in front of a test's own server, which can drop, truncate or replace responses."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Page(NamedTuple):
    """A response that the proxy sends by itself, without calling the server."""

    status: int
    body: str = ""
    headers: dict | None = None


@contextmanager
def faulty_proxy(server, fault_for, max_body_bytes=None, tls=None, fault_for_body=lambda body: None):
    """Run the proxy, and yield its URL.

    `fault_for(path)` decides what happens to a request. It returns None to forward it, "lose" to drop the
    response, "cut" to truncate the response, or a status or a `Page` to send instead.
    `fault_for_body` does the same, given the request's body.

    If a body exceeds `max_body_bytes`, the proxy closes the connection without reading it. `tls` is an
    SSLContext.
    """

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            size = int(self.headers.get("Content-Length", 0))
            if max_body_bytes and size > max_body_bytes:
                return
            body = self.rfile.read(size)
            fault = fault_for(self.path) or fault_for_body(body)
            if isinstance(fault, int):
                self.send_error(fault)
                return
            if isinstance(fault, Page):
                self.send_response_only(fault.status)
                for name, value in (fault.headers or {}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(fault.body.encode())
                return
            authorization = {name: value for name, value in self.headers.items() if name == "Authorization"}
            response = server.http.request(self.command, self.path, content=body, headers=authorization)
            if fault == "lose":
                return
            self.send_response(response.status_code)
            for name, value in response.headers.items():
                if name not in ("content-length", "transfer-encoding", "content-encoding"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(response.content)))
            self.end_headers()
            content = response.content
            if fault == "cut":
                content = content[: len(content) // 2]
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        if tls:
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def once(route, *faults):
    """Return a `fault_for` that applies these faults to the first requests to `route`, one each."""
    remaining = list(faults)
    return lambda path: remaining.pop(0) if remaining and route in path else None
