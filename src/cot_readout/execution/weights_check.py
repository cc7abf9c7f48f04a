"""Detects whether an inference server's model weights changed before a run resumes, by repeating stored requests."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from cot_readout.errors import ReadoutError
from cot_readout.execution.session import Session
from cot_readout.generation import Request, Stop

_MAX_REPEATED_READOUTS = 64
# The minimum assumed fraction of completions that change although the weights are the same. A server's cache state
# can flip near ties between logits, even if an immediate repeat shows no difference.
_MIN_NOISE_RATE = 0.01
_FALSE_POSITIVE_RATE = 0.001


class StoredReadout(NamedTuple):
    """The prompt of a stored greedy readout, and its first completion."""

    prompt_ids: tuple[int, ...]
    text: str


def require_same_weights(session: Session, readouts: Iterable[StoredReadout] = ()) -> None:
    """In a new run, store the server's completions of fixed prompts. On resume, check that its weights are unchanged.

    The first of `readouts` are sent again, beside the fixed prompts.

    Raises:
        ReadoutError: More completions changed than the server's nondeterminism explains.
    """
    store = session.store
    probe_completions = session.setup.model.probe_completions
    if not probe_completions:
        return
    if store.is_empty():
        with store.update_metadata() as metadata:
            metadata.signature = probe_completions
        return
    from scipy.stats import binom  # A module-level import would slow down `--help`.

    metadata = store.read_metadata()
    records = list(islice(readouts, _MAX_REPEATED_READOUTS))
    matches = _repeat_readouts(session, records)
    unstable_count = 0 if all(matches) else _count_differences(matches, _repeat_readouts(session, records))
    noise_rate = unstable_count / max(1, len(records))
    if metadata.server_noise:
        noise_rate = max(noise_rate, metadata.server_noise.differed / metadata.server_noise.repeated)

    changed_readout_count = matches.count(False)
    changed_probe_count = _count_differences(metadata.signature, probe_completions)
    max_changed_readouts = binom.isf(_FALSE_POSITIVE_RATE, len(records), max(noise_rate, _MIN_NOISE_RATE))
    max_changed_probes = 2 if noise_rate else 1
    if changed_readout_count > max_changed_readouts or changed_probe_count > max_changed_probes:
        raise ReadoutError(
            f"The server seems to hold other weights than when {store.directory} was written: "
            f"{changed_readout_count} of {len(records)} stored readouts and {changed_probe_count} of "
            f"{len(probe_completions)} fixed prompts now have different completions. "
            "Set `--out` to a new directory."
        )


def _repeat_readouts(session: Session, records: Sequence[StoredReadout]) -> list[bool]:
    """Resend the prompts of `records`, and return, for each, if the server reproduces its first stored completion."""
    model = session.setup.model
    requests = [Request(ids, len(model.encode(text)) + 1, Stop(model.stop_ids)) for ids, text in records]
    new_texts = {index: model.decode(completion.ids) for index, completion in session.backend.complete(requests)}
    return [
        new_texts[index].startswith(text) if text else not new_texts[index] for index, (_, text) in enumerate(records)
    ]


def _count_differences(first: Sequence[object], second: Sequence[object]) -> int:
    return sum(left != right for left, right in zip(first, second, strict=True))
