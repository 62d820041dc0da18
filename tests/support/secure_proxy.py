"""A listener that behaves like a broker in mid-restart."""

import socket
import struct
import threading
from contextlib import suppress

from tests.support.process import free_port


class FlakyDoor:
    """Passes connections on to `target`. While `cut_after` is n, it resets each at the client's nth write."""

    def __init__(self, target):
        self.cut_after = None
        self.cuts = 0
        host, port = target.split(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._spawn(self._accept)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _spawn(self, work, *arguments):
        def run():
            with suppress(OSError):
                work(*arguments)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            self._spawn(self._carry_requests, self._listener.accept()[0])

    def _carry_requests(self, client):
        with client, socket.create_connection(self._target) as broker:
            self._spawn(self._carry_answers, broker, client)
            writes = 0
            while data := client.recv(65536):
                writes += 1
                if self.cut_after and writes >= self.cut_after:
                    self.cuts += 1
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    break
                broker.sendall(data)
            broker.shutdown(socket.SHUT_RDWR)

    def _carry_answers(self, broker, client):
        while data := broker.recv(65536):
            client.sendall(data)
