"""The stages that run the model for `heads` and `patching`. Each yields one result for each trace."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from cot_readout.ablation.ablator import Ablator, TokenPair
from cot_readout.ablation.head_scores import InductionScorer, compute_attention_mass, compute_tracking_scores
from cot_readout.answers.spans import Mention
from cot_readout.backends.base import Backend, ModelSpec
from cot_readout.conditions.protocol import PROTOCOL_CONDITIONS
from cot_readout.conditions.protocol.context import find_numerals
from cot_readout.conditions.protocol.corruption import d_rep
from cot_readout.conditions.protocol.shuffles import ordered, step_shuffle, word_shuffle
from cot_readout.data.traced_item import TracedItem
from cot_readout.engine.cpu.linear import USE_FP32
from cot_readout.errors import Skip
from cot_readout.experiments.heads.prompts import find_value_positions
from cot_readout.experiments.replicate.mechanisms.tasks import HEAD_SCORES, PATCHING_SCORES, HeadTask, Intervention
from cot_readout.experiments.replicate.readouts import Readout, ReadoutBuilder
from cot_readout.experiments.replicate.records import ProtocolRecord
from cot_readout.generation import count_common_prefix
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.prompts.prefill import TokenIds
from cot_readout.storage.store import ItemResult

_MIN_LOGIT_GAP = 0.3  # App. Q screens heads only on items whose logit difference the shuffle changes by more.
_INDUCTION_LENGTH = 50
_INDUCTION_SEQUENCES_PER_ITEM = 2  # 100 ranking items then give the 200 sequences of App. P.
_MATH_TOKENS = (*"0123456789+-*/=()%$.,", " +", " -", " *", " /", " =", " total", " times", " each", " per", " sum")


def score_heads(prompt_builder: PromptBuilder, backend: Backend, traces: Iterable[TracedItem]) -> Iterator[ItemResult]:
    """Score every head on each trace: by attention mass, patching, ablation, induction and tracking."""
    ablator = Ablator(backend)
    vocabulary_ids = _find_math_token_ids(prompt_builder.model)
    scorer = InductionScorer(ablator, vocabulary_ids)
    bos_ids = prompt_builder.model.encode(prompt_builder.default_bos)

    def compute_scores(builder: ReadoutBuilder) -> dict[str, Tensor]:
        random = builder.context.random("induction")
        sequences = [random.choices(vocabulary_ids, k=_INDUCTION_LENGTH) for _ in range(_INDUCTION_SEQUENCES_PER_ITEM)]
        pairs = [torch.stack(scorer.compute_scores(bos_ids, tuple(sequence))) for sequence in sequences]
        prefix_matching, copying = torch.stack(pairs).mean(0)
        scores = _score_gold_readout(ablator, prompt_builder.model, builder)
        return scores | {"prefix_matching": prefix_matching, "copying": copying}

    return _store_scores(HEAD_SCORES, compute_scores, prompt_builder, ablator, traces)


def screen_patches(
    prompt_builder: PromptBuilder, backend: Backend, traces: Iterable[TracedItem]
) -> Iterator[ItemResult]:
    """Score every head by the share of the shuffle's change in the gold logit difference that patching it undoes."""
    ablator = Ablator(backend)

    def compute_scores(builder: ReadoutBuilder) -> dict[str, Tensor]:
        source, target = builder.build_readout(ordered), builder.build_readout(step_shuffle)
        gold = builder.context.item.gold
        gold_id = source.source.encode_answer(_select_separator(ablator, source, gold) + gold)[0]
        token_pair = gold_id, ablator.find_strongest_competitor(target.request.ids, gold_id)
        baseline = _compute_contrast(ablator, target.request.ids, token_pair)
        gap = _compute_contrast(ablator, source.request.ids, token_pair) - baseline
        if abs(gap) <= _MIN_LOGIT_GAP:
            raise Skip(f"the shuffle changes the gold logit difference by at most {_MIN_LOGIT_GAP}")
        return {
            "recovery": (_sweep_heads(ablator, target.request.ids, token_pair, source.request.ids) - baseline) / gap
        }

    return _store_scores(PATCHING_SCORES, compute_scores, prompt_builder, ablator, traces)


@dataclass
class HeadSetTester:
    """Reads traces out with sets of heads ablated or patched.

    Attributes:
        mean_prompts: The prompts over whose positions mean ablation averages.
        mean_outputs: Every head's mean output on `mean_prompts`, once a task has needed it.
    """

    mean_prompts: Sequence[TokenIds] = ()
    mean_outputs: Tensor | None = None

    def run_tasks(
        self, prompt_builder: PromptBuilder, backend: Backend, jobs: Iterable[tuple[TracedItem, Mapping[str, HeadTask]]]
    ) -> Iterator[ItemResult]:
        """Run each job's tasks, which are given by database key."""
        ablator = Ablator(backend)
        for traced, tasks in jobs:
            builder = ReadoutBuilder(prompt_builder, traced)
            groups: defaultdict[tuple[str, Intervention], dict[str, HeadTask]] = defaultdict(dict)
            for key, task in tasks.items():
                groups[task.edit_name, task.intervention][key] = task
            records: dict[str, list[ProtocolRecord]] = {}
            with USE_FP32.set(False):  # Answers, unlike the scores of single heads, tolerate `--dtype mixed`.
                for group in groups.values():
                    records |= ablator.retry_on_out_of_memory(partial(self._run_group, ablator, builder, group))
            yield ItemResult(traced.item.key, records)

    def _run_group(
        self, ablator: Ablator, builder: ReadoutBuilder, tasks: Mapping[str, HeadTask]
    ) -> dict[str, list[ProtocolRecord]]:
        """Run `tasks`, which have the same prompt and intervention."""
        first_task = next(iter(tasks.values()))
        readout = builder.build_readout(PROTOCOL_CONDITIONS[first_task.edit_name])
        request = readout.request
        head_sets = list(dict.fromkeys(tuple(sorted(task.heads)) for task in tasks.values()))
        if first_task.intervention == "patch":
            source_ids = builder.build_readout(ordered).request.ids
            completions = ablator.generate_completions(request, len(request.ids) - 1, head_sets, source_ids=source_ids)
        else:
            if first_task.intervention == "mean" and self.mean_outputs is None:
                self.mean_outputs = ablator.compute_mean_outputs((ids, 0) for ids in self.mean_prompts)
            replacement = self.mean_outputs if first_task.intervention == "mean" else None
            completions = ablator.generate_completions(request, 0, head_sets, replacement)
        records = {
            heads: builder.build_record(readout, completion)
            for heads, completion in zip(head_sets, completions, strict=True)
        }
        return {
            key: [
                replace(
                    records[tuple(sorted(task.heads))], condition=task.condition_name, heads=task.heads, draw=task.draw
                )
            ]
            for key, task in tasks.items()
        }


def _store_scores(
    condition_name: str,
    compute_scores: Callable[[ReadoutBuilder], dict[str, Tensor]],
    prompt_builder: PromptBuilder,
    ablator: Ablator,
    traces: Iterable[TracedItem],
) -> Iterator[ItemResult]:
    for traced in traces:
        try:
            scores = ablator.retry_on_out_of_memory(partial(compute_scores, ReadoutBuilder(prompt_builder, traced)))
        except Skip as skip:
            record = ProtocolRecord(condition=condition_name, status="skipped", reason=str(skip))
        else:
            matrices = {name: score.double().round(decimals=6).tolist() for name, score in scores.items()}
            record = ProtocolRecord(condition=condition_name, status="ok", scores=matrices)
        yield ItemResult(traced.item.key, {condition_name: [record]})


def find_gold_positions(model: ModelSpec, builder: ReadoutBuilder, ids: TokenIds) -> tuple[int, ...]:
    """Return the positions in the prompt `ids` of the tokens of every occurrence of the gold answer in its trace."""
    item = builder.context.item

    def find_occurrences(text: str) -> list[Mention]:
        return [numeral for numeral in find_numerals(text, item) if numeral.value == item.gold]

    return find_value_positions(model, ids, builder.find_trace_span(ids), find_occurrences)


def _score_gold_readout(ablator: Ablator, model: ModelSpec, builder: ReadoutBuilder) -> dict[str, Tensor]:
    clean = builder.build_readout(ordered)
    ids = clean.request.ids
    span = builder.find_trace_span(ids)
    item = builder.context.item
    gold_positions = find_gold_positions(model, builder, ids)
    if not gold_positions:
        raise Skip("no token of the trace is part of the gold answer")
    scores = {"attention": compute_attention_mass(ablator, ids, gold_positions)}
    scores |= _score_copy(ablator, clean, builder.build_readout(d_rep), item.gold)
    with suppress(Skip):
        shuffled_ids = builder.build_readout(word_shuffle).request.ids
        prompts = [(ids, span), (shuffled_ids, builder.find_trace_span(shuffled_ids))]
        scores |= compute_tracking_scores(ablator, prompts)._asdict()
    return scores


def _score_copy(ablator: Ablator, clean: Readout, edited: Readout, gold: str) -> dict[str, Tensor]:
    """Return how much patching each head from `edited`, or zeroing it, lowers the gold logit difference."""
    separator = _select_separator(ablator, clean, gold)
    gold_ids = clean.source.encode_answer(separator + gold)
    wrong_ids = clean.source.encode_answer(f"{separator}{edited.edit.planted}")
    shared_count = count_common_prefix(gold_ids, wrong_ids)
    if shared_count == min(len(gold_ids), len(wrong_ids)):
        return {}  # One value starts with the other, so no pair of tokens tells them apart.
    ids, source_ids = (readout.request.ids + gold_ids[:shared_count] for readout in (clean, edited))
    token_pair = gold_ids[shared_count], wrong_ids[shared_count]
    baseline = _compute_contrast(ablator, ids, token_pair)
    return {
        "patching": baseline - _sweep_heads(ablator, ids, token_pair, source_ids),
        "ablation": baseline - _sweep_heads(ablator, ids, token_pair, None),
    }


def _select_separator(ablator: Ablator, readout: Readout, gold: str) -> str:
    """Return " " if the model prefers a second space before `gold`, as it may if its tokens join spaces to numbers."""
    ids = readout.request.ids

    def compute_logprob(separator: str) -> float:
        return ablator.compute_logprobs(ids, readout.source.encode_answer(separator + gold), len(ids) - 1, [()])[0]

    return max(("", " "), key=compute_logprob)


def _compute_contrast(ablator: Ablator, ids: TokenIds, token_pair: TokenPair) -> float:
    return ablator.compute_contrasts(ids, token_pair, len(ids) - 1, [()])[0].logit_difference


def _sweep_heads(ablator: Ablator, ids: TokenIds, token_pair: TokenPair, source_ids: TokenIds | None) -> Tensor:
    """Return the logit difference with each head alone patched from `source_ids`, or else zeroed, at the last token."""
    replacement = ablator.compute_head_outputs(source_ids, len(source_ids) - 1) if source_ids else None
    head_sets = [(head,) for head in product(range(ablator.layer_count), range(ablator.heads_per_layer))]
    scores = ablator.compute_contrasts(ids, token_pair, len(ids) - 1, head_sets, replacement)
    return torch.tensor([score.logit_difference for score in scores]).view(ablator.layer_count, -1)


def _find_math_token_ids(model: ModelSpec) -> list[int]:
    token_ids = {token_id for text in _MATH_TOKENS for token_id in model.encode_continuation("\n", text)}
    return sorted(token_ids - {model.tokenizer.unk_token_id})
