import pytest

from siding.core.names import Names

NAMES = Names.of("orders", "billing")


def test_default_names_start_with_the_topic_and_the_group():
    assert (NAMES.source, NAMES.due, NAMES.dlq, NAMES.failed, NAMES.state, NAMES.retry(60)) == (
        "orders",
        "orders.billing.due",
        "orders.billing.dlq",
        "orders.billing.failed",
        "orders.billing.state",
        "orders.billing.retry.1m",
    )
    assert NAMES.own_group("scheduler") == "billing.siding.scheduler"


def test_a_template_replaces_only_its_own_name():
    names = Names.of("orders", "billing", {"dlq": "dead.{topic}", "retry": "{group}-{delay}-{topic}"})
    assert (names.dlq, names.due) == ("dead.orders", "orders.billing.due")
    assert names.retry(0.5) == "billing-500ms-orders"
    assert names.delay_of("billing-90s-orders") == 90
    assert names.delay_of("billing-90s") is None


@pytest.mark.parametrize("delay", [0.001, 0.5, 5, 90, 900, 86_400])
def test_any_retry_topic_of_the_route_gives_its_delay(delay):
    assert NAMES.delay_of(NAMES.retry(delay)) == delay


@pytest.mark.parametrize(
    "topic",
    [
        "5s",
        "orders.billing.dlq",
        "orders.billing.retry.",
        "orders.billing.retry.5",
        "orders.billing.retry.60s",
        "orders.billing.retry.5s.audit.dlq",
        "orders.shipping.retry.5s",
        "mirror.orders.billing.retry.5s",
        "orders_billing_retry_5s",
    ],
)
def test_other_topics_have_no_delay(topic):
    assert NAMES.delay_of(topic) is None
