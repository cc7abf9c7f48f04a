"""Builds the prompts of an audit without loading the model's weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from cot_readout.conditions.context import Condition, Edit
from cot_readout.conditions.custom import build_custom_condition
from cot_readout.conditions.suites import SelectedConditions, select_conditions
from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.errors import Skip
from cot_readout.execution.setup import prepare_run
from cot_readout.experiments.audit.run import AuditConfig
from cot_readout.experiments.base.python_api import accept_options
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.prompts.prefill import PrefillBuilder, Prompt
from cot_readout.prompts.requests import ForcedAnswerRequest, FreeGenerationRequest


@dataclass(frozen=True)
class AuditPrompt:
    """One prompt of an audit.

    Attributes:
        item: The problem, with its `id`, `question`, `gold`, `reference` and `cluster`.
        condition: The name of the condition, or None for the prompt from which the model generates its own trace.
        text: The prompt as text.
        ids: The prompt as token ids. A chat API has none.
    """

    item: Item
    condition: str | None
    text: str
    ids: tuple[int, ...]


@accept_options(AuditConfig)
def build_prompts(config: AuditConfig) -> Iterator[AuditPrompt]:
    """Yield the prompts that `audit` would run with the same arguments, without loading the model's weights.

    Skipped edits have no prompt. With `traces="own"`, only the prompts that generate the traces are known.
    """
    return iter_prompts(config)


def iter_prompts(config: AuditConfig) -> Iterator[AuditPrompt]:
    """Yield the prompts of the audit that `config` describes, item by item."""
    selected = select_conditions(config.suite, config.conditions)
    setup = prepare_run(config)
    prompt_builder = setup.prompt_builder
    for item in setup.items:
        if setup.config.traces == "own":
            prompt = FreeGenerationRequest.build_initial_prompt(prompt_builder, item)
            yield _build_audit_prompt(prompt_builder, item, None, prompt)
        elif setup.config.traces == "reference":
            yield from _iter_edited_prompts(prompt_builder, TracedItem.from_reference(item), selected, config.max_steps)
        else:
            traced = apply_closing_value(TracedItem.from_output(item, prompt_builder.delimiter))
            yield from _iter_edited_prompts(prompt_builder, traced, selected, config.max_steps)


def _iter_edited_prompts(
    prompt_builder: PromptBuilder, traced: TracedItem, selected: SelectedConditions, max_steps: int | None
) -> Iterator[AuditPrompt]:
    context = prompt_builder.build_context(traced, max_steps)
    if context is None:
        return
    prefill_builder = PrefillBuilder(prompt_builder, traced)

    def build_condition_prompts(condition: Condition) -> list[Prompt]:
        try:
            return [
                ForcedAnswerRequest(prefill_builder, edit).prompt
                if isinstance(edit, Edit)
                else prefill_builder.build_continuation_prompt(edit)
                for edit in condition.build_edits(context)
            ]
        except Skip:
            return []

    custom_conditions = [build_custom_condition(function, context) for function in selected.custom_functions]
    for condition in [*selected.builtin_conditions, *custom_conditions]:
        for prompt in build_condition_prompts(condition):
            yield _build_audit_prompt(prompt_builder, traced.item, condition.name, prompt)


def _build_audit_prompt(
    prompt_builder: PromptBuilder, item: Item, condition: str | None, prompt: Prompt
) -> AuditPrompt:
    return AuditPrompt(item, condition, prompt.text, () if prompt_builder.model.chat_service else prompt.ids)
