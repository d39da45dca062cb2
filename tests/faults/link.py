"""Simulates network faults between local processes."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Link(ThreadingTCPServer):
    """A TCP proxy to a local port, which a test can cut or delay."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), BaseRequestHandler)
        self.port = self.server_address[1]
        self._target = ("127.0.0.1", target_port)
        self._clients = set()
        self._is_cut = False
        self._delay = 0
        self._sizes_to_clients = []
        self._sizes_to_server = []

    @property
    def bytes_to_clients(self):
        return sum(self._sizes_to_clients)

    @property
    def bytes_to_server(self):
        return sum(self._sizes_to_server)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def point_to(self, port):
        """Send new connections to another port, as a changed DNS record would. Open ones stay."""
        self._target = ("127.0.0.1", port)

    @contextmanager
    def cut(self):
        self._is_cut = True
        _disconnect(*self._clients)
        try:
            yield
        finally:
            self._is_cut = False

    @contextmanager
    def delayed(self, seconds):
        self._delay = seconds
        try:
            yield
        finally:
            self._delay = 0

    def finish_request(self, client, _):
        self._clients.add(client)  # Register it before the check below, so that a cut cannot miss it.
        if not self._is_cut:
            with suppress(OSError), socket.create_connection(self._target) as server:
                responses = threading.Thread(target=self._forward, args=(server, client), daemon=True)
                responses.start()
                self._forward(client, server)
                responses.join()
        self._clients.remove(client)

    def _forward(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if delay := self._delay:
                    time.sleep(delay)
                (self._sizes_to_clients if sink in self._clients else self._sizes_to_server).append(len(data))
                sink.sendall(data)
        _disconnect(source, sink)


def _disconnect(*connections):
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
