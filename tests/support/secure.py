"""An Apache Kafka broker with the authorizer on and a listener for each kind of login."""

import base64
import json
import os
import re
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.broker import Broker
from tests.support.process import free_port
from tests.support.secure_commands import MARKER
from tests.support.topics import Kafka
from tests.support.waiting import TIMEOUT, wait_until

PASSWORD = f"right-{MARKER}"
TOKEN_SECONDS = 5
_PROTOCOLS = {"ADMIN": "PLAINTEXT", "TLS": "SSL", "MTLS": "SSL", "SCRAM": "SASL_SSL", "OAUTH": "SASL_SSL"}
_MODULES = "org.apache.kafka.common.security"


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenServer:
    """An OIDC token endpoint. A client whose id is in `statuses` gets that status in place of a token."""

    def __init__(self, certificate, keys_file):
        self.statuses = {}
        self._key = rsa.generate_private_key(65537, 2048)
        modulus = _base64(self._key.public_key().public_numbers().n.to_bytes(256))
        key = {"kty": "RSA", "kid": "1", "use": "sig", "alg": "RS256", "n": modulus, "e": "AQAB"}
        keys_file.write_text(json.dumps({"keys": [key]}))
        tokens = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                credentials = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
                status, answer = tokens._answer(*credentials.decode().split(":", 1))
                body = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        certificate.configure_cert(context)
        self._server = ThreadingHTTPServer(("127.0.0.1", free_port()), Handler)
        self._server.socket = context.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )
        self.url = f"https://127.0.0.1:{self._server.server_port}/token"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, client, secret):
        if status := self.statuses.get(client, 0 if secret == PASSWORD else 401):
            error = "invalid_client" if status == 401 else "temporarily_unavailable"
            return status, {"error": error, "error_description": f"you sent {secret}"}
        now = int(time.time())
        claims = {"sub": client, "iss": "tests", "aud": "kafka", "iat": now, "exp": now + TOKEN_SECONDS}
        signed = ".".join(_base64(json.dumps(p).encode()) for p in ({"alg": "RS256", "kid": "1"}, claims))
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return 200, {"access_token": f"{signed}.{_base64(signature)}", "token_type": "Bearer"}


class SecureBroker:
    """Only a client without a name, as on the plain and the TLS listener, may do all. Others need ACLs."""

    def __init__(self, directory):
        self.directory = directory
        self.authority = trustme.CA()
        self.ca_file = str(directory / "ca.pem")
        self.authority.cert_pem.write_to_path(self.ca_file)
        certificate, keys = self.authority.issue_cert("127.0.0.1"), directory / "jwks.json"
        self.tokens = TokenServer(certificate, keys)
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in _PROTOCOLS}
        self.broker = Broker(directory / "broker")
        self.broker.settings |= self._settings(self._pem("broker", certificate), keys.as_uri())
        self._java_options = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}"

    def __enter__(self):
        with patch.dict(os.environ, JAVA_TOOL_OPTIONS=self._java_options):
            self.broker.start()
        return self

    def __exit__(self, *_):
        self.broker.kill()
        self.tokens.close()

    def kafka(self):
        return Kafka(self.addresses["ADMIN"])

    def login(self, listener, user):
        """The client properties with which `user` gets in."""
        properties = {
            "bootstrap.servers": self.addresses[listener],
            "security.protocol": _PROTOCOLS[listener],
            "ssl.ca.location": self.ca_file,
        }
        if listener == "MTLS":
            properties |= self.client_certificate(user, self.authority)
        if listener == "SCRAM":
            self.set_password(user, PASSWORD)
            properties |= {
                "sasl.mechanism": "SCRAM-SHA-512",
                "sasl.username": user,
                "sasl.password": PASSWORD,
            }
        if listener == "OAUTH":
            properties |= {
                "sasl.mechanism": "OAUTHBEARER",
                "sasl.oauthbearer.method": "oidc",
                "sasl.oauthbearer.token.endpoint.url": self.tokens.url,
                "sasl.oauthbearer.client.id": user,
                "sasl.oauthbearer.client.secret": PASSWORD,
                "https.ca.location": self.ca_file,
            }
        return properties

    def client_certificate(self, user, authority):
        file = self._pem(user, authority.issue_cert("client.test", common_name=user))
        return {"ssl.certificate.location": file, "ssl.key.location": file}

    def set_password(self, user, password):
        client = self.kafka().admin
        info = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        change = admin.UserScramCredentialUpsertion(user, info, password.encode())
        client.alter_user_scram_credentials([change])[user].result(TIMEOUT)
        wait_until(lambda: user in client.describe_user_scram_credentials().result(TIMEOUT))

    def grant(self, user, acls):
        """`acls` are lines of `siding topics --json`."""
        client = self.kafka().admin
        bindings = _bindings(user, acls)
        for future in client.create_acls(list(bindings)).values():
            future.result(TIMEOUT)
        wait_until(lambda: bindings <= _held(client, user))

    def revoke(self, user, acls):
        """Takes back what `grant` gave for the same lines."""
        client = self.kafka().admin
        bindings = _bindings(user, acls)
        assert bindings <= _held(client, user)
        for future in client.delete_acls(list(_bindings(user, acls, admin.AclBindingFilter))).values():
            future.result(TIMEOUT)
        wait_until(lambda: not bindings & _held(client, user))

    def _pem(self, name, certificate):
        file = self.directory / f"{name}.pem"
        key = certificate.private_key_pem.bytes()
        pkcs8 = serialization.load_pem_private_key(key, None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        file.write_bytes(pkcs8 + certificate.cert_chain_pems[0].bytes())
        return str(file)

    def _settings(self, keystore, keys_url):
        controller = self.broker.settings["listeners"].split(",")[1]
        oauth, scram = "listener.name.oauth.oauthbearer", "listener.name.scram.scram-sha-512"
        return {
            "listeners": ",".join([*(f"{n}://{a}" for n, a in self.addresses.items()), controller]),
            "listener.security.protocol.map": ",".join(
                f"{name}:{protocol}" for name, protocol in (_PROTOCOLS | {"CONTROLLER": "PLAINTEXT"}).items()
            ),
            "inter.broker.listener.name": "ADMIN",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/",
            "listener.name.mtls.ssl.client.auth": "required",
            "listener.name.scram.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            f"{scram}.sasl.jaas.config": f"{_MODULES}.scram.ScramLoginModule required;",
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{oauth}.sasl.jaas.config": f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="unused";',
            f"{oauth}.sasl.server.callback.handler.class": f"{_MODULES}.oauthbearer."
            "OAuthBearerValidatorCallbackHandler",
            "sasl.oauthbearer.jwks.endpoint.url": keys_url,
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.expected.issuer": "tests",
            "sasl.oauthbearer.clock.skew.seconds": "0",
            # A connection outlives neither its token nor its password by more than this.
            "connections.max.reauth.ms": str(TOKEN_SECONDS * 1000),
        }


def _bindings(user, acls, kind=admin.AclBinding):
    return {
        kind(a["resource"], a["name"], a["pattern"], f"User:{user}", "*", operation, "allow")
        for a in acls
        for operation in (_constant(name) for name in a["operations"])
    }


def _held(client, user):
    theirs = admin.AclBindingFilter("any", None, "any", f"User:{user}", None, "any", "any")
    return set(client.describe_acls(theirs).result(TIMEOUT))


def _constant(operation):
    return re.sub(r"(?<=.)(?=[A-Z])", "_", operation)
