"""Errors that end a command with one clear message instead of a traceback."""


class SidingError(Exception):
    """The work failed."""

    exit_code = 1


class SetupError(SidingError):
    """The file, the arguments or the cluster must change before the work can start."""

    exit_code = 2
