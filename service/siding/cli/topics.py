"""`siding topics`"""

from pathlib import Path

import click

from siding.cli import operating, options, output
from siding.config.load import load
from siding.core.errors import SidingError
from siding.core.units import format_duration
from siding.kafka import provision
from siding.kafka.acls import Acl, acls
from siding.operate import topics as wanted_topics
from siding.operate import topics_strimzi, topics_terraform
from siding.operate.route_admin import OperatorClients
from siding.operate.topics import Wanted


@click.command(epilog="Example: siding topics -c siding.yaml --format strimzi | kubectl apply -f -")
@options.config
@options.route
@click.option("--create", is_flag=True, help="Create the missing topics; never a source.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "strimzi", "terraform"]),
    default="table",
    show_default=True,
)
@click.option("--offline", is_flag=True, help="Do not ask Kafka; leave out the values taken from the source.")
@click.option("--cluster", default="my-cluster", show_default=True, help="For strimzi: the Kafka resource.")
@click.option("--user", help="For strimzi: the KafkaUser.  [default: siding-TOPIC-GROUP]")
@output.json_option
def topics(
    config: Path,
    route: str | None,
    create: bool,
    form: str,
    offline: bool,
    cluster: str,
    user: str | None,
    as_json: bool,
) -> None:
    """List or create the topics that the file needs, and list its ACLs."""
    if create and offline:
        raise click.UsageError("--create needs Kafka, so it does not go with --offline")
    if as_json and form != "table":
        raise click.UsageError(f"--json does not go with --format {form}")
    settings = load(config)
    routes = settings.select(route)

    def show(wanted: list[Wanted], needed: list[Acl]) -> None:
        if form == "strimzi":
            name = user or f"siding-{routes[0].topic}-{routes[0].group}"
            click.echo(topics_strimzi.render(wanted, needed, cluster, name, settings.kafka), nl=False)
        elif form == "terraform":
            click.echo(topics_terraform.render(wanted, needed), nl=False)
        else:
            (_print_json if as_json else _print_tables)(wanted, needed)

    async def ask(kafka: OperatorClients) -> None:
        if create:
            await provision.prepare(kafka.cluster, routes, always_create=True)
        listed = routes
        try:
            listed = await wanted_topics.with_former_order(kafka.cluster, routes)
            wanted = await wanted_topics.online(kafka.cluster, listed)
        except SidingError as error:
            if form != "table":
                error.args = (f"{error}\n--offline prints what does not depend on the source",)
                raise
            # Whoever lacks the ACLs needs the list most.
            output.note(f"siding: {error}; the values taken from the source are left out")
            wanted = wanted_topics.offline(routes)
        show(wanted, acls(listed))

    if offline:
        show(wanted_topics.offline(routes), acls(routes))
    else:
        operating.connected(settings, routes, ask)


def _print_json(wanted: list[Wanted], needed: list[Acl]) -> None:
    output.json_lines({"type": "topic"} | topic._asdict() for topic in wanted)
    output.json_lines({"type": "acl"} | acl._asdict() for acl in needed)


def _print_tables(wanted: list[Wanted], needed: list[Acl]) -> None:
    output.table(("TOPIC", "EXISTS", "PARTITIONS", "REPLICAS", "KEPT", "MAX BYTES"), [*map(_row, wanted)])
    output.say()
    # The name comes last but one, because a terminal may cut the last column short.
    rows = [(acl.holder, ",".join(acl.operations), acl.resource, acl.name, acl.pattern) for acl in needed]
    output.table(("FOR", "OPERATIONS", "RESOURCE", "NAME", "PATTERN"), rows)


def _row(topic: Wanted) -> tuple[object, ...]:
    exists = {True: "yes", False: "no", None: "?"}[topic.exists]
    sizes = (topic.partitions or "source", topic.replication or "source")
    if topic.kind == "state":
        return topic.name, exists, *sizes, "compacted", "default"
    retention = int(topic.configs["retention.ms"])
    kept = "forever" if retention < 0 else format_duration(retention / 1000)
    return topic.name, exists, *sizes, kept, topic.configs.get("max.message.bytes", "source + 64KiB")
