"""Samples an audit's stored readouts, for the check that a server still has the same weights."""

from collections.abc import Iterator

from cot_readout.execution.weights_check import StoredReadout
from cot_readout.experiments.audit.records import Record
from cot_readout.hashing import create_seeded_random
from cot_readout.storage.store import Store


def iter_stored_readouts(store: Store) -> Iterator[StoredReadout]:
    """Yield the stored forced readouts in a seeded order, with at most one per item and condition."""
    tasks = sorted((item, task) for item, task in store.get_completed_tasks() if not task.startswith("stage:"))
    create_seeded_random(0, "replay").shuffle(tasks)
    for item, task in tasks:
        for record in store.read_rows(Record, item, [task], include_large_fields=True)[:1]:
            # A skipped edit has no prompt, and only a free continuation has `objected`.
            if record.prompt_ids and record.objected is None:
                text = record.unpressed_completion if record.pressed else record.completion
                yield StoredReadout(record.prompt_ids, text or "")
