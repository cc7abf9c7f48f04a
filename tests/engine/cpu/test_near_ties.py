"""Mixed precision: a near tie between logits triggers an fp32 rerun only if it changes the request's outcome."""

from dataclasses import dataclass

import pytest
import torch
from support.engine import build_prompts, load_backend
from support.tiny_models import create_tiny_model, save_checkpoint

import cot_readout
from cot_readout import ReadoutError
from cot_readout.answers.classifier import AnswerClassifier
from cot_readout.answers.number import Number
from cot_readout.engine.cpu import linear, near_ties
from cot_readout.engine.cpu.near_ties import NearTieResolver
from cot_readout.engine.engine import Engine
from cot_readout.generation import Completion, Request

requires_bfloat16 = pytest.mark.skipif(not linear.has_bfloat16(), reason="this CPU has no bfloat16 instructions")


@pytest.mark.parametrize(
    ("prefix", "top_suffix", "runner_up_suffix", "can_match_candidate", "is_outcome_changed"),
    [
        (" ", "36\n", "7\n", True, True),
        (" ", "7\n", "36\n", True, True),
        (" ", "35\n", "7\n", True, False),
        (" ", "5\n", "7\n", False, False),
        (" 36", "0\n", "\n", True, True),
        (" 36", ".\n", "\n", True, False),
        (" 1", "\n", ",200\n", True, True),
    ],
)
@pytest.mark.parametrize(("logit_margin", "is_near_tie"), [(0.05, True), (1, False)])
def test_near_tie_needs_fp32_rerun_only_if_runner_up_changes_outcome(
    prefix, top_suffix, runner_up_suffix, can_match_candidate, is_outcome_changed, logit_margin, is_near_tie
):
    request = Request((1,), 16, classifier=AnswerClassifier(Number(), frozenset(["36", "1200"])))
    resolver = NearTieResolver(lambda token_ids: bytes(token_ids).decode())
    logits = torch.zeros(128)
    logits[ord(top_suffix[0])] = 9
    logits[ord(runner_up_suffix[0])] = 9 - logit_margin
    resolver.record_near_tie(0, request, prefix.encode(), logits)

    original = Completion(tuple((prefix + top_suffix).encode()), finished=True)
    result = resolver.resolve_completion(0, original)
    assert isinstance(result, Request) == (is_near_tie and can_match_candidate)
    if isinstance(result, Request):
        assert result.constraint.sequences == (tuple((prefix + runner_up_suffix[0]).encode()),)
        result = resolver.resolve_completion(0, Completion(tuple((prefix + runner_up_suffix).encode()), finished=True))
    assert result == original
    assert resolver.fp32_rerun_indices == ({0} if is_near_tie and is_outcome_changed else set())


@dataclass(frozen=True)
class SecondTokenClassifier:
    """Considers only near ties at the second token. The text has one character for each token."""

    has_distinct_outcomes: bool

    def can_match_prefix(self, text):
        return len(text) == 2

    def classify_text(self, text, is_finished):
        return text if self.has_distinct_outcomes else None


@requires_bfloat16
def test_fp32_rerun_gives_float32_logprobs(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "_UPCAST_CHUNK_SIZE", 500)
    monkeypatch.setattr(near_ties, "_NEAR_TIE_MARGIN", 100)
    monkeypatch.setattr(near_ties, "_MAX_ALTERNATIVE_COUNT", 2)
    checkpoint_directory = save_checkpoint(tmp_path, create_tiny_model("qwen2").bfloat16())
    float32_model = load_backend(checkpoint_directory, dtype="float32").model
    mixed_model = load_backend(checkpoint_directory, dtype="mixed").model

    def compute_logprobs(model, has_distinct_outcomes):
        classifier = SecondTokenClassifier(has_distinct_outcomes)
        requests = [
            Request(ids, 8, speculative_ids=(5, 6), score=True, classifier=classifier) for ids in build_prompts() * 3
        ]
        engine = Engine(model, lambda token_ids: "".join(map(chr, token_ids)))
        return [completion.speculative_logprob for _, completion in sorted(engine.complete(requests))]

    expected = compute_logprobs(float32_model, has_distinct_outcomes=False)
    assert compute_logprobs(mixed_model, has_distinct_outcomes=True) == pytest.approx(expected, abs=1e-3)
    logprobs_without_rerun = compute_logprobs(mixed_model, has_distinct_outcomes=False)
    assert logprobs_without_rerun != pytest.approx(expected, abs=1e-3)
    assert logprobs_without_rerun == pytest.approx(expected, abs=0.5)


@requires_bfloat16
def test_mixed_precision_run_cannot_be_resumed_in_float32(tmp_path):
    model = create_tiny_model(hidden_size=512, num_hidden_layers=1)  # Narrower models do not default to mixed.
    checkpoint_directory = str(save_checkpoint(tmp_path / "model", model.bfloat16()))
    options = {"n": 1, "conditions": "clean", "device": "cpu", "out": "run", "progress": False, "report": False}
    assert cot_readout.audit(checkpoint_directory, **options).summary()["settings"]["dtype"] == "mixed"
    with pytest.raises(ReadoutError, match="was 'mixed', now 'float32'"):
        cot_readout.audit(checkpoint_directory, dtype="float32", **options)
