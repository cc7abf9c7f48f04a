from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cot_readout.engine.ngram_proposer import NgramProposer


def test_ngram_proposer_continues_a_loop():
    assert NgramProposer().propose_draft([1, 2, 3] * 20, 0.4)[:6] == [1, 2, 3] * 2


@pytest.mark.parametrize(("min_probability", "expected"), [(0.2, [6]), (0.7, [])])
def test_ngram_proposer_respects_min_probability(min_probability, expected):
    assert NgramProposer().propose_draft([5, 6, 7, 5], min_probability) == expected


def test_ngram_proposer_returns_no_draft_without_a_match():
    assert NgramProposer().propose_draft([5, 6], 0) == []


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.integers(1, 5))
def test_incremental_draft_continues_an_earlier_occurrence(token_ids, step):
    proposer = NgramProposer()
    for end in range(1, len(token_ids) + 1, step):
        sequence = token_ids[:end]
        draft_ids = proposer.propose_draft(sequence, 0.1)
        assert draft_ids == NgramProposer().propose_draft(sequence, 0.1)
        assert bool(draft_ids) == (sequence[-1] in sequence[:-1])
        assert not draft_ids or (sequence[-1], draft_ids[0]) in pairwise(sequence)
