"""What counts as a refused login, what is kept out of messages, and Amazon MSK's login."""

import base64
import os
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from structlog.testing import capture_logs

from siding.core.errors import SetupError
from siding.kafka.client import msk
from siding.kafka.client.factory import ClientFactory
from siding.kafka.client.login import is_refusal
from siding.kafka.client.redaction import redact, secrets_of

TOKEN = "Failed to acquire SASL OAUTHBEARER token: "


@pytest.mark.parametrize(
    ("message", "refused"),
    [
        ("SASL authentication error: Authentication failed during authentication due to invalid", True),
        ("SASL PLAIN mechanism handshake failed: Broker: Unsupported SASL mechanism: broker's", True),
        ("SSL handshake failed: error:0A000086:SSL routines::certificate verify failed: broker", True),
        ("Receive failed: error:0A000412:SSL routines::ssl/tls alert bad certificate: SSL alert", True),
        ("Receive failed: error:0A00045C:SSL routines::tlsv13 alert certificate required", True),
        (TOKEN + '{"error": "invalid_client"}', True),
        (TOKEN + "SSL certificate OpenSSL verify result: unable to get local issuer certificate (20)", True),
        ('Failed to retrieve OIDC token from "https://127.0.0.1/token": <h1>No</h1>\n (401)', True),
        ("SASL authentication error: SaslAuthenticateRequest failed: Local: Broker transport failure", False),
        ("SASL SCRAM-SHA-512 mechanism handshake failed: Local: Broker transport failure: broker's", False),
        # A broker says this now and then, when a connection renews its login.
        ("SASL OAUTHBEARER mechanism handshake failed: Broker: Request not valid in current SASL", False),
        ("SASL authentication error: [1f0c]: Too many connects", False),
        ("SSL handshake failed: Disconnected: connection reset by peer: connecting to a PLAINTEXT", False),
        ("SSL handshake failed: error:0A000126:SSL routines::unexpected eof while reading", False),
        ("Receive failed: error:0A000438:SSL routines::tlsv1 alert internal error", False),
        (TOKEN + "Failed to connect to 127.0.0.1:21493 after 0 ms: Could not connect to server", False),
        (TOKEN + "SSL connect error", False),
        ('Failed to retrieve OIDC token from "https://127.0.0.1/token": busy (503)', False),
    ],
)
def test_only_a_no_from_the_other_side_is_a_refusal(message, refused):
    assert is_refusal(message) == refused


def test_secrets_are_taken_out_of_messages():
    secrets = secrets_of({"sasl.password": "p4ss", "ssl.key.pem": "K" * 900, "sasl.username": "ann"})

    assert redact("ann said p4ss.", secrets) == "ann said ***."
    assert redact("cut short: " + "K" * 100, secrets) == "cut short: ***"
    assert redact('from "https://u:p@ss@idp/t?key=1": no', []) == 'from "https://***@idp/t?***": no'
    assert redact("with url: /v1/traces?key=1 (refused)", []) == "with url: /v1/traces?*** (refused)"


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """Made-up keys, and nowhere else to look for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    return monkeypatch


@pytest.mark.parametrize(
    ("servers", "region"),
    [
        ("b-1.demo.abc123.c2.kafka.us-east-2.amazonaws.com:9098", "us-east-2"),
        ("boot-abc123.c1.kafka-serverless.eu-west-1.amazonaws.com:9098", "eu-west-1"),
        ("127.0.0.1:9098", "eu-north-1"),
    ],
)
def test_an_msk_token_is_signed_for_the_brokers_region(aws, servers, region):
    token, expires_at = msk.Tokens(servers)("")

    query = parse_qs(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query)
    key, _, *scope = query["X-Amz-Credential"][0].split("/")
    assert (key, scope) == ("MADEUP", [region, "kafka-cluster", "aws4_request"])
    assert time.time() + 600 < expires_at <= time.time() + 900


def test_an_msk_token_is_renewed_and_a_failure_to_is_loud(aws):
    tokens, now = msk.Tokens("127.0.0.1:9098"), time.time()
    first, _ = tokens("")
    aws.setenv("AWS_ACCESS_KEY_ID", "ROTATED")
    aws.setattr(time, "time", lambda: now + 720)
    second, _ = tokens("")
    aws.delenv("AWS_ACCESS_KEY_ID")
    aws.setattr(time, "time", lambda: now + 3600)
    with capture_logs() as lines:
        stale, ask_again_at = tokens("")

    assert first != second == stale
    assert ask_again_at == now + 3610
    assert [line["log_level"] for line in lines] == ["error"]


@pytest.mark.parametrize(
    ("unset", "properties", "message"),
    [
        ("AWS_REGION", {}, "set AWS_REGION"),
        ("AWS_ACCESS_KEY_ID", {}, "no AWS credentials"),
        ("AWS_SECRET_ACCESS_KEY", {"security.protocol": "SSL"}, "must be SASL_SSL"),
    ],
)
def test_what_an_msk_login_lacks_is_named(aws, unset, properties, message):
    aws.delenv(unset)

    with pytest.raises(SetupError, match=message):
        ClientFactory(
            {"bootstrap.servers": "127.0.0.1:1", "sasl.mechanism": "AWS_MSK_IAM"} | properties
        ).admin()
