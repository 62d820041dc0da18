"""Asks a Confluent-compatible schema registry. Every method blocks."""

import ssl
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import quote, urlsplit
from uuid import UUID

from msgspec import DecodeError, Struct, json

from siding.config.urls import address, credentials
from siding.schemas.decoder import BadSchema

_TIMEOUT = 5.0
_MAX_ANSWER_BYTES = 16 << 20
_HIGHEST_ID = 2**31 - 1
# The registry's own codes. A bare 404 may as well come from a wrong path, or from a proxy.
_NO_SCHEMA = (40403,)
_NO_VERSION = (40401, 40402, 40403)
_CREDENTIALS = "check the user and password in schema.registry"
_HINTS = {401: _CREDENTIALS, 403: _CREDENTIALS, 404: "check the path in schema.registry"}


class Unavailable(Exception):
    """The registry gave no verdict on a schema."""

    def __init__(self, why: str, status: int | None = None) -> None:
        super().__init__(why)
        self.status = status


class _Reference(Struct, frozen=True):
    subject: str
    version: int


class _Entry(Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Error(Struct):
    error_code: int


class Registry:
    def __init__(self, url: str) -> None:
        parts, (host, port) = urlsplit(url), address(url)
        self._name = f"{host}:{port}"
        self._path = parts.path.rstrip("/")
        self._query = [parts.query] if parts.query else []
        self._headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        self._headers |= credentials(url)
        self._connect = (
            partial(HTTPSConnection, host, port, timeout=_TIMEOUT, context=ssl.create_default_context())
            if parts.scheme == "https"
            else partial(HTTPConnection, host, port, timeout=_TIMEOUT)
        )

    def fetch(self, id: int | UUID) -> tuple[str, list[str]]:
        """An Avro schema's text, and the texts that it refers to, each after those that it uses."""
        entry = self._by_guid(id) if isinstance(id, UUID) else self._by_number(id)
        if entry is None:
            raise BadSchema(f"schema {id} is not in the registry")
        if entry.schema_type not in (None, "AVRO"):
            raise BadSchema(f"schema {id} is {entry.schema_type:.20}, and only Avro can be checked")
        return entry.schema, self._references(id, entry, set())

    def _by_number(self, number: int) -> _Entry | None:
        return self._get(f"/schemas/ids/{number}", _NO_SCHEMA) if number >= 0 else None

    def _by_guid(self, guid: UUID) -> _Entry | None:
        try:
            return self._get(f"/schemas/guids/{guid}", _NO_SCHEMA)
        except Unavailable as error:
            if error.status != 404:
                raise
        # A registry that answers for numbers is the right one, and has no GUIDs. Waiting would never end.
        self._by_number(_HIGHEST_ID)
        return None

    def _references(self, id: int | UUID, entry: _Entry, seen: set[_Reference]) -> list[str]:
        texts = []
        for reference in entry.references or ():
            if reference in seen:
                continue
            seen.add(reference)
            path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
            if (used := self._get(path, _NO_VERSION, "deleted=true")) is None:
                missing = f"version {reference.version} of {reference.subject!r}"
                raise BadSchema(f"schema {id} refers to {missing}, which is not in the registry")
            texts += [*self._references(id, used, seen), used.schema]
        return texts

    def _get(self, path: str, absent: tuple[int, ...], *query: str) -> _Entry | None:
        """None if the registry answers with one of the `absent` codes. No redirect is followed."""
        target = f"{self._path}{path}?{'&'.join([*self._query, *query])}".removesuffix("?")
        try:
            with closing(self._connect()) as connection:
                connection.request("GET", target, headers=self._headers)
                with connection.getresponse() as response:
                    status, body = response.status, response.read(_MAX_ANSWER_BYTES)
        except OSError as error:
            raise Unavailable(f"no answer from {self._name}: {error}") from None
        except HTTPException:
            raise Unavailable(f"{self._name} does not answer in HTTP") from None
        try:
            if status == 200:
                return json.decode(body, type=_Entry)
            if status == 404 and json.decode(body, type=_Error).error_code in absent:
                return None
        except (DecodeError, UnicodeDecodeError):
            pass
        hint = "set schema.registry to where it redirects" if 300 <= status < 400 else _HINTS.get(status)
        raise Unavailable(f"{self._name} answered {status}: {hint or 'no schema'}", status)
