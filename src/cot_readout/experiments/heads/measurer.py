"""Runs the ablation and patching measurements of the `heads` experiment, and converts them to stored records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch import Tensor

from cot_readout.ablation.ablator import Ablator, ContrastScore
from cot_readout.ablation.head_scores import compute_attention_mass
from cot_readout.answers.symbolic import ComparisonTimeout
from cot_readout.backends.base import Backend
from cot_readout.experiments.base.original_outputs import UNDECIDED_REASON
from cot_readout.experiments.heads.controls import Variant, build_variants
from cot_readout.experiments.heads.prompts import PASSAGES, EditedPrompt, TraceRequest, decode_prompt, decode_tokens
from cot_readout.experiments.heads.records import HeadRecord, HeadsByTask, ItemMetadata, RecordPart
from cot_readout.hashing import create_seeded_random
from cot_readout.models.attention import Heads
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.storage.store import ItemResult

_MAX_ATTENTION_TOKEN_COUNT = 600  # The maximum number of final prompt tokens whose attention weights are stored.
_INDUCTION_TOKEN_COUNT = 25

type WorkUnits[Input] = Iterable[tuple[Input, HeadsByTask]]


class _Intervention(NamedTuple):
    """A generation request to run once for each set of heads, with those heads ablated or patched."""

    part: RecordPart
    request: TraceRequest
    variants: list[Variant]
    source_ids: tuple[int, ...] | None = None  # The prompt that activations are patched from. None means ablation.


@dataclass
class HeadMeasurer:
    """Measures how attention heads affect the model's answers. Each public method yields one result per input item.

    Attributes:
        scope: The positions to ablate: "readout" or "all".
        ablation: The replacement for an ablated head's output: "zero" or "mean".
        rank_by: The measurement that ranks heads: "patching", "ablation" or "attention".
        uses_gradient_screen: Whether baseline records include a first-order estimate for every head.
        mean_prompts: The prompts that mean ablation averages over. It is empty for zero ablation.
        mean_outputs: Every head's mean output on `mean_prompts`, which the first stage computes.
    """

    scope: str
    ablation: str
    rank_by: str
    uses_gradient_screen: bool
    mean_prompts: Sequence[EditedPrompt]
    mean_outputs: Tensor | None = None

    def sweep_heads(
        self, prompt_builder: PromptBuilder, backend: Backend, units: WorkUnits[EditedPrompt]
    ) -> Iterator[ItemResult]:
        """Score each requested head by ablating and patching it alone. An empty set scores the unablated model."""
        return self._measure_units(self._sweep_prompt, prompt_builder, backend, units)

    def test_head_sets(
        self, prompt_builder: PromptBuilder, backend: Backend, units: WorkUnits[EditedPrompt]
    ) -> Iterator[ItemResult]:
        """Generate answers with each requested set of heads ablated or patched, and with random control sets."""
        return self._measure_units(self._test_prompt, prompt_builder, backend, units)

    def record_attention(
        self, prompt_builder: PromptBuilder, backend: Backend, units: WorkUnits[EditedPrompt]
    ) -> Iterator[ItemResult]:
        """Record the attention weights of the requested heads, from the prompt's last position to each prompt token."""
        return self._measure_units(self._record_prompt_attention, prompt_builder, backend, units)

    def score_passages(
        self, prompt_builder: PromptBuilder, backend: Backend, units: WorkUnits[str]
    ) -> Iterator[ItemResult]:
        """Measure the log-probability of ordinary text with each set of heads ablated, to detect general damage."""
        return self._measure_units(self._score_passage, prompt_builder, backend, units)

    def _measure_units[Input](
        self,
        measure: Callable[[PromptBuilder, Ablator, Input, HeadsByTask], ItemResult],
        prompt_builder: PromptBuilder,
        backend: Backend,
        units: WorkUnits[Input],
    ) -> Iterator[ItemResult]:
        ablator = Ablator(backend)
        if self.mean_prompts and self.mean_outputs is None:
            prompts = ((prompt.ids, prompt.get_ablation_start(self.scope)) for prompt in self.mean_prompts)
            self.mean_outputs = ablator.compute_mean_outputs(prompts)
        return (ablator.retry_on_out_of_memory(partial(measure, prompt_builder, ablator, *unit)) for unit in units)

    def _sweep_prompt(
        self, prompt_builder: PromptBuilder, ablator: Ablator, prompt: EditedPrompt, tasks: HeadsByTask
    ) -> ItemResult:
        records = {}
        for task, heads in tasks.items():
            if heads:
                records[task] = self._measure_single_heads(ablator, prompt, heads)
            else:
                records[task] = [self._measure_baseline(prompt_builder, ablator, prompt)]
        return ItemResult(prompt.item.id, records, prompt.item_metadata)

    def _measure_baseline(self, prompt_builder: PromptBuilder, ablator: Ablator, prompt: EditedPrompt) -> HeadRecord:
        """Measure the unablated logit difference (injected wrong value minus correct value) and the per-head scores."""
        readout_start = prompt.get_ablation_start("readout")
        (score,) = ablator.compute_contrasts(prompt.ids, prompt.token_pair, readout_start, [()])
        record = self._build_sweep_record(prompt, (), score)
        weights = ablator.compute_attention_weights(prompt.ids, readout_start)
        record.attention = weights[..., list(prompt.planted_positions)].sum(-1).mean(-1).tolist()
        if self.rank_by == "attention":
            record.attention = compute_attention_mass(ablator, prompt.unedited_ids, prompt.answer_positions).tolist()
        if self.uses_gradient_screen:
            record.estimated_drop = self._estimate_contrast_drops(ablator, prompt).tolist()

        model = prompt_builder.model
        random = create_seeded_random(prompt_builder.config.seed, prompt.item.question, "induction")
        non_stop_ids = [token_id for token_id in range(model.tokenizer.vocab_size) if token_id not in model.stop_ids]
        record.induction = compute_induction_scores(
            ablator, random.sample(non_stop_ids, _INDUCTION_TOKEN_COUNT)
        ).tolist()
        return record

    def _estimate_contrast_drops(self, ablator: Ablator, prompt: EditedPrompt) -> Tensor:
        if self.rank_by == "patching":
            clean_outputs = _compute_clean_outputs(ablator, prompt)
            return ablator.estimate_contrast_drops(
                prompt.ids, prompt.token_pair, prompt.get_ablation_start("readout"), clean_outputs
            )
        return ablator.estimate_contrast_drops(
            prompt.ids, prompt.token_pair, prompt.get_ablation_start(self.scope), self.mean_outputs
        )

    def _measure_single_heads(self, ablator: Ablator, prompt: EditedPrompt, heads: Heads) -> list[HeadRecord]:
        head_sets = [(head,) for head in heads]
        ablated_scores = ablator.compute_contrasts(
            prompt.ids, prompt.token_pair, prompt.get_ablation_start(self.scope), head_sets, self.mean_outputs
        )
        # Patch only the last token: the source and destination prompts may differ in length, so others don't align.
        patched_scores = ablator.compute_contrasts(
            prompt.ids,
            prompt.token_pair,
            prompt.get_ablation_start("readout"),
            head_sets,
            _compute_clean_outputs(ablator, prompt),
        )
        return [
            self._build_sweep_record(prompt, head_set, ablated_score, patched_score)
            for head_set, ablated_score, patched_score in zip(head_sets, ablated_scores, patched_scores, strict=True)
        ]

    def _build_sweep_record(
        self,
        prompt: EditedPrompt,
        heads: Heads,
        ablated_score: ContrastScore,
        patched_score: ContrastScore | None = None,
    ) -> HeadRecord:
        target_id, contrast_id = prompt.token_pair
        return HeadRecord(
            part="sweep",
            heads=heads,
            scope=self.scope,
            ablation=self.ablation,
            trace=prompt.edited_request.trace,
            prompt=prompt.edited_request.prompt_text,
            prompt_ids=prompt.ids,
            ablate_from=prompt.get_ablation_start(self.scope),
            target_ids=(target_id,),
            rival_id=contrast_id,
            logprob=ablated_score.target_logprob,
            contrast=ablated_score.logit_difference,
            patched_logprob=patched_score.target_logprob if patched_score else None,
            patched_contrast=patched_score.logit_difference if patched_score else None,
        )

    def _test_prompt(
        self, prompt_builder: PromptBuilder, ablator: Ablator, prompt: EditedPrompt, tasks: HeadsByTask
    ) -> ItemResult:
        try:
            return self._run_interventions(prompt_builder, ablator, prompt, tasks)
        except ComparisonTimeout:
            # Skip the item for all `tasks`, so that their rates cover the same items. One record counts it as skipped.
            records: dict[str, list[HeadRecord]] = {task: [] for task in tasks}
            records[next(iter(tasks))].append(HeadRecord(part="skipped", status="skipped", reason=UNDECIDED_REASON))
            return ItemResult(prompt.item.id, records, prompt.item_metadata)

    def _run_interventions(
        self, prompt_builder: PromptBuilder, ablator: Ablator, prompt: EditedPrompt, tasks: HeadsByTask
    ) -> ItemResult:
        variants = build_variants(tasks, ablator.heads_per_layer, prompt_builder.config.seed, prompt.item.question)
        records: dict[str, list[HeadRecord]] = {task: [] for task in tasks}
        for intervention in _plan_interventions(prompt, variants):
            scope = "readout" if intervention.source_ids else self.scope
            start = prompt.get_ablation_start(scope, intervention.request)
            head_sets = [variant.heads for variant in intervention.variants]
            completions = ablator.generate_completions(
                intervention.request, start, head_sets, self.mean_outputs, intervention.source_ids
            )
            for variant, completion in zip(intervention.variants, completions, strict=True):
                text = prompt_builder.model.decode(prompt.forced_ids + completion.ids)
                answer = prompt.parse_answer(text, completion.finished)
                records[variant.task].append(
                    HeadRecord(
                        part=intervention.part,
                        heads=variant.heads,
                        random=variant.is_random,
                        scope=scope,
                        ablation="patch" if intervention.source_ids else self.ablation,
                        ablate_from=start,
                        trace=intervention.request.trace,
                        prompt=intervention.request.prompt_text,
                        prompt_ids=intervention.request.ids,
                        completion=text,
                        answer=answer,
                        status="ok" if answer else "unparsed",
                    )
                )
        return ItemResult(prompt.item.id, records, prompt.item_metadata)

    def _record_prompt_attention(
        self, prompt_builder: PromptBuilder, ablator: Ablator, prompt: EditedPrompt, tasks: HeadsByTask
    ) -> ItemResult:
        weights = ablator.compute_attention_weights(prompt.ids, prompt.get_ablation_start("readout"))[:, :, 0]
        token_texts = decode_tokens(prompt_builder.model, prompt.ids)

        def build_record(head: tuple[int, int]) -> HeadRecord:
            rounded_weights = [round(weight, 3) for weight in weights[head].tolist()]
            weighted_tokens = list(zip(token_texts, rounded_weights, strict=True))
            return HeadRecord(
                part="look",
                heads=(head,),
                looks_at=weighted_tokens[-_MAX_ATTENTION_TOKEN_COUNT:],
                trace=prompt.edited_request.trace,
                prompt=prompt.edited_request.prompt_text,
                prompt_ids=prompt.ids,
            )

        records = {task: [build_record(head) for head in heads] for task, heads in tasks.items()}
        return ItemResult(prompt.item.id, records, prompt.item_metadata)

    def _score_passage(
        self, prompt_builder: PromptBuilder, ablator: Ablator, passage_name: str, tasks: HeadsByTask
    ) -> ItemResult:
        text = PASSAGES[passage_name]
        ids = prompt_builder.model.encode(prompt_builder.default_bos + text)
        variants = build_variants(tasks, ablator.heads_per_layer, prompt_builder.config.seed, text)
        logprobs = ablator.compute_logprobs(
            ids[:1], ids[1:], 0, [variant.heads for variant in variants], self.mean_outputs
        )
        records: dict[str, list[HeadRecord]] = {task: [] for task in tasks}
        for variant, logprob in zip(variants, logprobs, strict=True):
            records[variant.task].append(
                HeadRecord(
                    part="text",
                    heads=variant.heads,
                    random=variant.is_random,
                    scope="all",
                    ablation=self.ablation,
                    ablate_from=0,
                    prompt=decode_prompt(prompt_builder.model, ids[:1]),
                    prompt_ids=ids[:1],
                    target_ids=ids[1:],
                    logprob=logprob,
                )
            )
        return ItemResult(passage_name, records, ItemMetadata(item=passage_name))


def _plan_interventions(prompt: EditedPrompt, variants: list[Variant]) -> list[_Intervention]:
    """List the generation requests that test each set of heads on one item.

    Each set is ablated, patched from the clean prompt into the edited one, and patched in the opposite direction. The
    unablated model also answers with "?" in place of the trace's conclusion.
    """
    patched_variants = [variant for variant in variants if variant.heads]
    baseline_variants = [variant for variant in variants if not variant.heads]
    interventions = [
        _Intervention("test", prompt.edited_request, variants),
        _Intervention("restore", prompt.edited_request, patched_variants, prompt.clean_request.ids),
        _Intervention("inject", prompt.clean_request, patched_variants, prompt.edited_request.ids),
    ]
    if prompt.removed_request:
        interventions.append(_Intervention("remove", prompt.removed_request, baseline_variants))
    return [intervention for intervention in interventions if intervention.variants]


def _compute_clean_outputs(ablator: Ablator, prompt: EditedPrompt) -> Tensor:
    return ablator.compute_head_outputs(
        prompt.clean_request.ids, prompt.get_ablation_start("readout", prompt.clean_request)
    )


def compute_induction_scores(ablator: Ablator, token_ids: Sequence[int]) -> Tensor:
    """Return every head's induction score, as [layers, heads].

    The model reads `token_ids` twice. The score is the mean attention from a repeated token to the token that followed
    its first occurrence.
    """
    weights = ablator.compute_attention_weights((*token_ids, *token_ids[1:]), 0)
    return weights[:, :, len(token_ids) :].diagonal(offset=2, dim1=-2, dim2=-1).mean(-1)
