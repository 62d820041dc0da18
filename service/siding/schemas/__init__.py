"""Checks values against a route's schema."""

from __future__ import annotations

from typing import TYPE_CHECKING

from siding.config.models import Route

if TYPE_CHECKING:
    from siding.schemas.validator import AvroValidator


def validator_for(route: Route) -> AvroValidator | None:
    if route.schema_ is None:
        return None
    # Importing fastavro takes a noticeable part of start-up.
    from siding.schemas.validator import AvroValidator

    return AvroValidator(route, route.schema_)
