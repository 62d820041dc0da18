"""What the application does with a record. A record's value names its fate, as in `poison 17`."""

from dataclasses import dataclass

from siding.core.call import Cause


@dataclass(frozen=True)
class Fate:
    cause: Cause | None = None  # how it fails: TIMEOUT hangs, and CRASH kills the application
    failing_attempts: float = float("inf")
    seconds: float = 0.0  # that its call takes longer

    @property
    def is_doomed(self):
        return self.cause is not None and self.failing_attempts == float("inf")


FATES = {
    "healthy": Fate(),
    "slow": Fate(seconds=1),
    "flaky": Fate(Cause.THROTTLED, failing_attempts=1),
    "poison": Fate(Cause.ERROR),
    "rejected": Fate(Cause.REJECTED),
    "busy": Fate(Cause.UNAVAILABLE),
    "hang": Fate(Cause.TIMEOUT),
    "killer": Fate(Cause.CRASH),
}


def fate_of(value):
    return FATES[value.split()[0].decode()]


def cause_for(record):
    """How this attempt fails, if it does."""
    fate = fate_of(record.value)
    return fate.cause if record.origin().attempts < fate.failing_attempts else None
