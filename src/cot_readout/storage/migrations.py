"""Upgrades a run that an earlier release wrote, so that no other module needs to check a run's version.

`StoredRun` calls `migrate_run` once when it opens a run. The upgrade happens in memory: the files are never rewritten,
and an export gives the stored values. A field that a later release only added needs no migration, just a default value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cot_readout.storage.metadata import RunMetadata
from cot_readout.storage.store import RecordFields


@dataclass(frozen=True)
class MigratedRun:
    """The metadata and record converter that let the current release read a run that an earlier release wrote.

    Attributes:
        metadata: The stored metadata, with the settings that its release did not record.
        upgrade_record: Converts a stored record for computing a summary. None means that no conversion is needed.
        deprecation_notice: Replaces the summary's finding, if the run's method can no longer support one.
    """

    metadata: RunMetadata
    upgrade_record: Callable[[RecordFields], RecordFields] | None = None
    deprecation_notice: str | None = None


def migrate_run(metadata: RunMetadata) -> MigratedRun:
    """Return a stored run's metadata and record converter for the current release. `metadata` is not modified."""
    metadata = _hide_server_addresses(metadata)
    if metadata.identity.get("kind") == "heads" and "rank_by" not in metadata.identity:
        return _migrate_logprob_heads_run(metadata)
    token_limit = metadata.identity.get("max_new_tokens")
    if (
        metadata.identity.get("kind") == "audit"
        and "default_max_new_tokens" not in metadata.identity
        and isinstance(token_limit, int)
    ):
        return MigratedRun(metadata, partial(_mark_truncation, token_limit))
    return MigratedRun(metadata)


def _hide_server_addresses(metadata: RunMetadata) -> RunMetadata:
    """Remove the server's URL, which releases before 0.6.0 stored in the backend's name."""
    environments = [
        environment | {"backend": "completions server"}
        if environment.get("backend", "").startswith("server at ")
        else environment
        for environment in metadata.environments
    ]
    return metadata.model_copy(update={"environments": environments})


def _mark_truncation(token_limit: int, record: RecordFields) -> RecordFields:
    """Add to an audit's record what its release did not store: whether a length limit kept it from having an answer.

    A free continuation with no answer becomes missing data if it may have reached `token_limit`. A token has at least
    one byte, so a continuation with fewer bytes than that did not.
    """
    if str(record.get("reason")).startswith("the prompt is too long"):
        return record | {"exceeds_context": True}
    is_unanswered_continuation = record["status"] == "unparsed" and record.get("objected") is not None
    if is_unanswered_continuation and len(str(record.get("completion")).encode()) >= token_limit:
        reason = "the continuation has no answer and may have reached its token limit; raise `--max-new-tokens`"
        return record | {"status": "skipped", "reason": reason}
    return record


def _migrate_logprob_heads_run(metadata: RunMetadata) -> MigratedRun:
    """Upgrade a `heads` run from before 0.4.0.

    Those releases always ranked by ablation, scored the log-probability of the whole answer in place of a logit
    contrast, and did not test sets of heads by patching.
    """
    return MigratedRun(
        metadata.model_copy(update={"identity": metadata.identity | {"rank_by": "ablation"}}),
        _use_logprobs_as_contrasts,
        "This run's ranking finds the heads that start an answer, and not those that copy. Run it again.",
    )


def _use_logprobs_as_contrasts(record: RecordFields) -> RecordFields:
    if record["part"] != "sweep":
        return record
    return record | {"contrast": record.get("logprob") or 0.0, "patched_contrast": record.get("patched_logprob") or 0.0}
