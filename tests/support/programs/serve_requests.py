"""Stands in for an inference server. Each request has a new process look a result and an artifact up."""

import signal
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import ForkingMixIn

from _tunecache_plugins.common import artifacts, keys, results

KERNEL = keys.Key("triton", "gpu", "1", "kernel")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        results.look_up(KERNEL)
        artifacts.find(artifacts.key("test-code", name="model", device="gpu", parts={}))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"cache is up" if results.is_available() else b"cache is down")

    def log_message(self, *_):
        pass


class Server(ForkingMixIn, HTTPServer):
    pass


def drain(*_):
    print("drained", flush=True)
    sys.exit(0)


signal.signal(signal.SIGTERM, drain)
server = Server(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
