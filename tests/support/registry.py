"""Schema registries, a real one and one that fails on demand, and Avro values to go with them."""

import io
import json
import socket
import ssl
import subprocess
import tarfile
import threading
import uuid
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from urllib.request import Request, urlopen

import fastavro
import trustme

from tests.support.process import ROOT, Child, free_port
from tests.support.waiting import TIMEOUT, wait_until

APICURIO_VERSION = "2.3.1.Final"
ORDER = {
    "type": "record",
    "name": "Order",
    "namespace": "shop",
    "fields": [{"name": "number", "type": "long"}, {"name": "note", "type": ["null", "string"]}],
}


def encode(schema, datum):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, datum)
    return stream.getvalue()


def order(number=1, note=None):
    return encode(ORDER, {"number": number, "note": note})


def prefix(id):
    return b"\0" + id.to_bytes(4)


def guid_header(id):
    return "__value_schema_id", b"\1" + uuid.UUID(int=id).bytes


def _entry(schema, references, kind):
    entry = {"schema": schema if isinstance(schema, str) else json.dumps(schema)}
    if references:
        entry["references"] = [{"name": name, "subject": name, "version": 1} for name in references]
    if kind:
        entry["schemaType"] = kind
    return entry


class Apicurio:
    """Apicurio Registry from Maven Central, in memory, through its Confluent-compatible API."""

    def __init__(self, directory):
        port, log = free_port(), directory / "apicurio.log"
        self.url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
        name = f"apicurio-registry-app-{APICURIO_VERSION}"
        self._fetch()
        with tarfile.open(ROOT / ".cache" / f"{name}-all.tar.gz") as archive:
            archive.extractall(directory / name, filter="data")
        listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
        java = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", *listen]
        self._child = Child([*java, "-jar", f"{name}-runner.jar"], log, cwd=directory / name)
        wait_until(lambda: "Listening on" in log.read_text(), timeout=120)

    def register(self, schema, subject="orders-value", references=(), kind=None):
        body = json.dumps(_entry(schema, references, kind)).encode()
        request = Request(
            f"{self.url}/subjects/{subject}/versions", body, {"Content-Type": "application/json"}
        )
        with urlopen(request, timeout=TIMEOUT) as response:
            return json.load(response)["id"]

    def close(self):
        self._child.close()

    def _fetch(self):
        artifact = f"io.apicurio:apicurio-registry-app:{APICURIO_VERSION}:tar.gz:all"
        cache = ROOT / ".cache"
        cache.mkdir(exist_ok=True)
        copy = ["dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={cache}"]
        subprocess.run(["mvn", "-B", "-q", *copy], cwd=cache, check=True)


class Registry:
    """Answers as Confluent's documented API does. A schema's GUID is its id.

    With `tls`, the CA that vouches for it is written to that file.
    """

    def __init__(self, login=None, tls=None):
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://{f'{login}@' if login else ''}127.0.0.1:{self.port}"
        self.requests = []
        self.override = None  # (status, body) or (status, body, headers), for every request
        self.has_guids = True
        self.broken = set()  # the ids that are answered with 500
        self.deleted = set()  # the subjects that are soft-deleted
        self._authorization = login and f"Basic {b64encode(unquote(login).encode()).decode()}"
        self._schemas, self._subjects = {}, {}
        self._server = self._context = None
        if tls:
            authority, self._context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.cert_pem.write_to_path(tls)
            authority.issue_cert("127.0.0.1").configure_cert(self._context)
        self.start()

    def register(self, schema, subject="orders-value", references=(), kind=None):
        """Returns the id. `references` are subjects, each of which has one version."""
        entry = _entry(schema, references, kind)
        self._subjects[subject] = self._schemas[len(self._schemas) + 1] = entry
        return len(self._schemas)

    def start(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.registry = self
        if self._context:
            self._server.socket = self._context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        # Closing alone leaves it listening while anything else, such as a child being started, holds it.
        with suppress(OSError):
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.server_close()

    def answer(self, target, authorization):
        self.requests.append(target)
        if self.override:
            return self.override
        if self._authorization and authorization != self._authorization:
            return _error(401, "Unauthorized")
        url = urlsplit(target)
        match [unquote(part) for part in url.path.split("/")[1:]]:
            case ["schemas", "ids", id] if int(id) < 2**31:
                return self._schema(int(id))
            case ["schemas", "guids", guid] if self.has_guids:
                return self._schema(uuid.UUID(guid).int)
            case ["subjects", subject, "versions", "1"]:
                hidden = subject in self.deleted and parse_qs(url.query).get("deleted") != ["true"]
                if hidden or subject not in self._subjects:
                    return _error(40401, "Subject not found")
                return 200, {"subject": subject, "version": 1} | self._subjects[subject]
        return _error(404, "HTTP 404 Not Found")

    def _schema(self, id):
        if id in self.broken:
            return _error(50001, "Error in the backend data store")
        return (200, self._schemas[id]) if id in self._schemas else _error(40403, "Schema not found")


def _error(code, message):
    return int(str(code)[:3]), {"error_code": code, "message": message}


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, *headers = self.server.registry.answer(self.path, self.headers["Authorization"])
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(*headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
