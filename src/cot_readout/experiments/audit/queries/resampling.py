"""Samples continuations of each trace prefix: a few preliminary (pilot) ones first, to choose the final sample size.

Pilot samples are excluded from all metrics, so the adaptive sample size adds no bias.
"""

from collections.abc import Sequence
from itertools import batched

from cot_readout.conditions.context import Condition, Resampling
from cot_readout.experiments.audit.queries.base import QueryResult, TraceState
from cot_readout.experiments.audit.queries.free_continuation import FreeContinuationQuery
from cot_readout.experiments.audit.records import Record
from cot_readout.generation import Completion

_DEFAULT_TEMPERATURE = 0.6
# The number of continuations of a trace prefix is divided by this factor if its preliminary samples all agree.
_SAMPLE_REDUCTION_FACTOR = 4


class ResamplingQuery:
    """Samples a few preliminary (pilot) continuations of each trace prefix, then schedules the final continuations."""

    def __init__(
        self, state: TraceState, condition: Condition, prefixes: Sequence[Resampling], pilot_count: int, max_count: int
    ) -> None:
        self.condition = condition
        self._state = state
        self._prefixes = prefixes
        self._pilot_count = pilot_count
        self._max_count = max_count
        self._pilot_queries = [self._build_query(prefix, range(-pilot_count, 0)) for prefix in prefixes]
        self.requests = [request for query in self._pilot_queries for request in query.requests]

    def process_completions(self, completions: Sequence[Completion]) -> QueryResult:
        """Return records for the pilot continuations, and queries that sample each trace prefix's final continuations.

        The pilot continuations only choose the sample size.
        """
        completions_by_prefix = batched(completions, self._pilot_count, strict=True)
        records_by_prefix = [
            query.process_completions(prefix_completions).records
            for query, prefix_completions in zip(self._pilot_queries, completions_by_prefix, strict=True)
        ]
        follow_ups = []
        for index, prefix in enumerate(self._prefixes):
            sample_count = self._choose_sample_count(records_by_prefix[max(0, index - 1) : index + 2])
            follow_ups.append(self._build_query(prefix, range(sample_count)))
        return QueryResult([record for records in records_by_prefix for record in records], follow_ups)

    def _choose_sample_count(self, nearby_records: Sequence[Sequence[Record]]) -> int:
        """Return the number of final continuations to sample from a trace prefix.

        The count is reduced if all or none of the preliminary continuations of the prefix and its adjacent prefixes
        reach the trace's answer. Truncated continuations are ignored.
        """
        trace_answer = self._state.prefill_builder.traced.answer
        outcomes = {
            record.answer == trace_answer
            for records in nearby_records
            for record in records
            if record.status != "skipped"
        }
        if len(outcomes) > 1:
            return self._max_count
        return min(self._max_count, max(self._pilot_count, self._max_count // _SAMPLE_REDUCTION_FACTOR))

    def _build_query(self, prefix: Resampling, sample_indices: range) -> FreeContinuationQuery:
        return FreeContinuationQuery(self._state, self.condition, prefix, sample_indices, _DEFAULT_TEMPERATURE)
