"""Each function that must take any bytes, with the well-formed input that mutation starts from."""

from tests.fuzz import answers, carried, stored

TARGETS = {
    target.__name__: (target, seeds)
    for target, seeds in (
        (stored.metadata, stored.METADATA),
        (stored.inflated_metadata, stored.CHECKPOINTS),
        (stored.state_records, stored.STATES),
        (carried.own_headers, carried.OWN),
        (carried.dead_letters, carried.FOREIGN),
        (answers.http_answers, answers.ANSWERS),
        (answers.batch_answers, answers.BODIES),
    )
}
