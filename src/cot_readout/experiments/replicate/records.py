"""The stored types of a replication. Their field names are keys in the run's database and in exports."""

from dataclasses import dataclass

from cot_readout.experiments.audit.records import AuditRow, Record, TraceMetadata
from cot_readout.models.attention import Heads

FREE_GENERATION = "free_generation"  # The condition of the record that holds the model's unforced output.
SKIP_PREFIX = "skipped:"  # With an experiment's name, the condition of the records that say why it was not run.


@dataclass(kw_only=True)
class ProtocolMetadata(TraceMetadata):
    """The properties of a trace on which the paper's filters depend. They keep their defaults if it is not solved.

    Attributes:
        is_solved: Whether the trace's answer is the gold answer, so that the trace is edited.
        step_count: The number of paragraphs, or of sentences if there is one paragraph.
        token_count: The number of tokens in the trace.
        gold_count: The number of occurrences of the gold answer in the trace.
        is_one_op: Whether one operation on the last sentence of `d_trunc` gives the gold answer. None if `d_trunc`
            does not apply.
    """

    is_solved: bool = False
    step_count: int = 0
    token_count: int = 0
    gold_count: int = 0
    is_one_op: bool | None = None


@dataclass(kw_only=True)
class ProtocolRecord(Record):
    """One readout, with the fields of the mechanistic experiments.

    Attributes:
        position_ids: The position ids of the prompt's tokens, if they are not 0, 1, 2 and so on.
        heads: The attention heads that are ablated or patched.
        scores: By name, one score for each head, as [layer][head]. A record with scores has no readout.
    """

    position_ids: tuple[int, ...] | None = None
    heads: Heads | None = None
    scores: dict[str, list[list[float]]] | None = None


@dataclass(kw_only=True)
class ProtocolRow(AuditRow, ProtocolRecord, ProtocolMetadata):
    """One row of an export. `draw` is the index of a stochastic edit's seed."""
