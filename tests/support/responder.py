"""An HTTP handler inside the test's own process, for answers that a script cannot give."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Received(NamedTuple):
    headers: dict
    body: bytes


class Responder(ThreadingHTTPServer):
    """Answers each request with `respond(received)`: a status, headers and a body. Use it in `with`."""

    request_queue_size = 256

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.respond = respond
        self.received = []
        self.handler = {"url": f"http://127.0.0.1:{self.server_port}/"}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        fields = {name.lower(): value for name, value in self.headers.items()}
        received = Received(fields, self.rfile.read(int(fields["content-length"])))
        self.server.received.append(received)
        status, headers, body = self.server.respond(received)
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
