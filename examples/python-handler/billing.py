import json

import siding


def handle(record: siding.Record) -> None:
    try:
        order = json.loads(record.value or b"")
    except ValueError:
        raise siding.Reject("not JSON") from None  # to the DLQ
    if order.get("amount", 0) <= 0:
        raise siding.Reject("the amount must be above 0")
    if order.get("flaky") and record.attempt == 1:
        raise siding.Retry()  # tried again later
    print(f"charged order {order['id']}", flush=True)
