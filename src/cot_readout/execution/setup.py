"""Resolves the options of an experiment into its data, model and prompt builder, before the model's weights load."""

import copy
import re
from dataclasses import asdict, dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from cot_readout.backends.base import ModelSpec
from cot_readout.backends.registry import resolve_model
from cot_readout.conditions.context import EDITS_VERSION
from cot_readout.conditions.templates import DEFAULT_TEMPLATES, TemplatePools
from cot_readout.config import DEFAULT_ITEM_COUNT, ModelConfig, TraceSource
from cot_readout.data.few_shot import select_few_shot_examples
from cot_readout.data.items import Dataset, Item
from cot_readout.data.sources import load_data
from cot_readout.errors import ReadoutError, log_warning
from cot_readout.hashing import compute_digest
from cot_readout.prompts.builder import FewShotExample, PromptBuilder
from cot_readout.storage.metadata import Identity

# Matches the name of a column that probably contains reference solutions, such as "Solution" or "worked_steps".
_SOLUTION_COLUMN_NAME = re.compile("solution|rationale|explanation|steps|working", re.IGNORECASE)


@runtime_checkable
class TemplateOptions(Protocol):
    """The options of an experiment whose edits insert sentences from pools of templates."""

    def load_templates(self) -> TemplatePools:
        """Return the pools that the options select."""


@dataclass(frozen=True)
class RunSetup[Config: ModelConfig]:
    """The inputs of a run: its options with defaults filled in, its loaded data and its prompt builder.

    Attributes:
        config: The options, including the defaults that depend on the data or the machine.
        dataset: The dataset, without the few-shot examples and the items that lack a trace.
        items: The items sampled from `dataset`.
        prompt_builder: The prompt builder for the model and `config`.
    """

    config: Config
    dataset: Dataset
    items: list[Item]
    prompt_builder: PromptBuilder

    @property
    def model(self) -> ModelSpec:
        """The model's name, tokenizer and other metadata, without its weights."""
        return self.prompt_builder.model

    def get_identity(self) -> Identity:
        """Return this run's model, data and options. Stored results are reused only if all of these match."""
        prompt_builder = self.prompt_builder
        effective_config = copy.replace(
            self.config,
            instruction=prompt_builder.instruction,
            delimiter=prompt_builder.delimiter,
            max_new_tokens=prompt_builder.max_new_tokens,
            thinking=prompt_builder.uses_thinking or self.config.thinking,
        )
        form = prompt_builder.readout_form
        examples = [asdict(example) for example in prompt_builder.examples]
        return {
            **self.model.identity,
            "data_sha256": self.dataset.compute_digest(),
            **effective_config.get_identity(),
            "own_cues": self.config.delimiter is None and self.config.traces != "reference",
            "shots_sha256": compute_digest(examples) if examples else None,
            **({"readout_form": form} if form != "prefill" or self.model.chat_service else {}),
            **({} if self.config.chat else {"chat": False}),
            **(_build_template_identity(prompt_builder.templates) if isinstance(self.config, TemplateOptions) else {}),
            "edits_version": EDITS_VERSION,
        }


def _build_template_identity(templates: TemplatePools) -> Identity:
    """Return the hash of the pools' content, and the sizes and user-defined pool names that reports state."""
    return {
        "templates_sha256": templates.compute_digest(),
        "template_counts": {**templates.count_templates()},
        "user_templates": ",".join(templates.find_user_pools()) or None,
    }


class ItemSample(NamedTuple):
    """The items that a run tests, and the few-shot examples, whose `held_out_ids` are excluded from the test."""

    dataset: Dataset
    trace_source: TraceSource
    items: list[Item]
    example_items: list[Item]
    held_out_ids: set[str]


def load_item_sample(config: ModelConfig) -> ItemSample:
    """Load the data and sample the items to test. Raise `ReadoutError` if the data is invalid or no item is usable."""
    dataset = load_data(config.data, config.columns)
    return select_items(dataset, config, config.traces or _infer_trace_source(dataset))


def select_items(dataset: Dataset, config: ModelConfig, trace_source: TraceSource, shuffle: bool = True) -> ItemSample:
    """Select the few-shot examples and `config.n` items of `dataset`: a seeded sample, or else the first items."""
    dataset = _exclude_items_without_trace(dataset, trace_source)
    example_items, held_out_ids = select_few_shot_examples(dataset, config.shots, config.shots_from, config.seed)

    # The only string that `config.n` accepts is "all", which means no limit on the number of items.
    item_limit = None if isinstance(config.n, str) else config.n or DEFAULT_ITEM_COUNT
    candidates = dataset.sample_items(None, config.seed) if shuffle else dataset.items
    items = [item for item in candidates if item.id not in held_out_ids][:item_limit]
    if not items:
        raise ReadoutError("No items remain after holding out the few-shot examples. Set `--shots-from` to other data.")
    return ItemSample(dataset, trace_source, items, example_items, held_out_ids)


def prepare_run[Config: ModelConfig](config: Config) -> RunSetup[Config]:
    """Load the data, sample the items and resolve the model. Data errors are reported before torch is imported.

    Raises:
        ReadoutError: The templates, the data or the model can't be loaded, or too few items are usable.
    """
    templates = config.load_templates() if isinstance(config, TemplateOptions) else DEFAULT_TEMPLATES
    sample = load_item_sample(config)
    return build_run_setup(config, sample, resolve_model(config), templates)


def build_run_setup[Config: ModelConfig](
    config: Config, sample: ItemSample, model: ModelSpec, templates: TemplatePools = DEFAULT_TEMPLATES
) -> RunSetup[Config]:
    """Fill in the options that depend on `sample` and `model`, and create the prompt builder."""
    dataset, trace_source, items, example_items, held_out_ids = sample
    resolved_config = config.model_copy(
        update={
            "traces": trace_source,
            "n": len(items),
            "dtype": model.dtype,
            "revision": model.commit or config.revision,
        }
    )
    examples = [FewShotExample(item.question, item.reference or "", item.gold) for item in example_items]
    test_dataset = dataset.exclude_items(held_out_ids, "they are, or are like, the examples")
    prompt_builder = PromptBuilder(model, resolved_config, dataset.answer_kind, examples, templates)
    return RunSetup(resolved_config, test_dataset, items, prompt_builder)


def _infer_trace_source(dataset: Dataset) -> TraceSource:
    """Return the default of `--traces`: whether reasoning traces are read from `dataset` or generated by the model.

    It is "given" if the data has model outputs, else "reference" if it has solutions, else "own" (generated).
    """
    if any(item.output for item in dataset.items):
        return "given"
    if any(item.reference is not None for item in dataset.items):
        return "reference"
    for column in map(str, dataset.unused_fields):
        if _SOLUTION_COLUMN_NAME.search(column):
            log_warning(
                f"The model will generate the traces. To edit the solutions in `{column}` instead, "
                f"add `--columns reference={column}`."
            )
            break
    return "own"


def _exclude_items_without_trace(dataset: Dataset, trace_source: TraceSource) -> Dataset:
    """Exclude the items that have no trace from `trace_source`. Raise `ReadoutError` if over 10% have none."""
    missing_ids = _find_items_without_trace(dataset, trace_source)
    field_name = "`trace`" if trace_source == "given" else "`reference` solution"
    if 10 * len(missing_ids) > len(dataset.items):
        raise ReadoutError(
            f"{len(missing_ids)} of the {len(dataset.items)} items of {dataset.name} have no {field_name}, such as "
            f"item {missing_ids[0]}. Add the missing values, or use `--traces own`."
        )
    reason = f"they have no {field_name}, such as item {', '.join(missing_ids[:3])}"
    return dataset.exclude_items(set(missing_ids), reason)


def _find_items_without_trace(dataset: Dataset, trace_source: TraceSource) -> list[str]:
    if trace_source == "own":
        return []
    if trace_source == "reference":
        return [item.id for item in dataset.items if item.reference is None]
    # An item whose trace is "" is not reported as missing a trace, unless no item has a non-empty trace.
    is_column_empty = not any(item.output for item in dataset.items)
    return [item.id for item in dataset.items if is_column_empty or item.output is None]
