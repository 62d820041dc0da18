"""`siding dlq`"""

import click

from siding.cli import dlq_reading, dlq_settling


@click.group(
    commands=[
        dlq_reading.list_letters,
        dlq_reading.show,
        dlq_reading.stats,
        dlq_settling.replay,
        dlq_settling.discard,
        dlq_settling.purge,
    ],
    epilog="Example: siding dlq stats -c siding.yaml",
)
def dlq() -> None:
    """Inspect, replay and discard dead letters."""
