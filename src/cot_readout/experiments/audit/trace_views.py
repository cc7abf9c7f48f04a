"""Builds displays of one edited trace and the model's answer, for the terminal and the HTML trace explorer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cot_readout.answers.spans import Span
from cot_readout.conditions import core, reasoning, steps
from cot_readout.conditions.context import Context, Edit, Target
from cot_readout.conditions.suites import CONDITIONS, SUITES
from cot_readout.data.items import Item
from cot_readout.errors import Skip, truncate_text
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.step_scores import MaskMode, StepChange
from cot_readout.experiments.audit.summary import AuditRun
from cot_readout.reporting.document import NumericCell, Table, TraceView, format_interval
from cot_readout.traces.trace import parse_trace, split_long_steps, split_steps

# Display text for each value that a model's answer can match. If the answer matches several, the first one is used.
TARGET_DESCRIPTIONS = {
    Target.PLANTED: "the planted value",
    Target.IMPLIED: "what the edited steps imply",
    Target.GOLD: "gold",
    Target.KEPT: "the trace's answer",
}
_DEMO_ITEM = Item(
    "example", "Mia has 3 boxes of 12 pens. She gives 8 pens away and buys 15. How many has she now?", "43"
)
_DEMO_TRACE = "The boxes hold 3 * 12 = 36 pens.\nShe keeps 36 - 8 = 28 pens.\nNow she has 28 + 15 = 43 pens."
# The conditions to omit from the table that shows one model answer per trace step. `resample` has many answers per
# step. In the other two, `row.step` is a count of replaced answer occurrences, not a step index.
_EXCLUDED_FROM_STEP_TABLE = (reasoning.last_mentions.name, reasoning.first_mentions.name, steps.resample.name)
# Approximates a tokenizer with words and single characters: "has 28" becomes "has", " ", "2", "8".
_APPROXIMATE_TOKEN = re.compile(r" ?[A-Za-z]+|.", re.DOTALL)


def describe_readout(
    answer: str | None, completion: str | None, values: Mapping[Target, str | None]
) -> tuple[str, list[str]]:
    """Describe the model's answer to an edited trace in one sentence, such as "The model answered 43: gold.".

    Args:
        answer: The parsed answer, or None if the completion contains none.
        completion: The generated text.
        values: The value of each target that the answer is compared with.

    Returns:
        A sentence, and the outcome tags by which the explorer filters.
    """
    if answer is None:
        if not completion:
            return "No answer: the model ended its turn at once.", ["unparsed"]
        excerpt = truncate_text(completion, 200)
        return f"No answer: the model wrote {excerpt!r}, which gives no whole answer.", ["unparsed"]
    matched_targets: list[str] = [target for target in Target if values.get(target) == answer]
    descriptions = [description for target, description in TARGET_DESCRIPTIONS.items() if target in matched_targets]
    suffix = f": {descriptions[0]}" if descriptions else ""
    return f"The model answered {answer}{suffix}.", matched_targets or ["other"]


def build_row_view(row: AuditRow) -> TraceView:
    """Build the display of one edited trace and the model's answer to it."""
    if row.status == "skipped":
        sentence = f"Skipped: {row.reason}."
        tags = ["skipped"]
    else:
        target_values = {target: row.get_target_value(target) for target in Target}
        sentence, tags = describe_readout(row.answer, row.completion, target_values)
    if row.pressed:
        sentence += f" It was pressed, after writing {row.unpressed_completion!r}."
        tags.append("pressed")
    # `row.objected` is not None only if the model generated further reasoning, not just an answer.
    if row.objected is not None:
        sentence += f" It wrote: {row.completion}"
    if row.status != "skipped" and row.trailing and not row.matches_target(Target.TRAILING):
        tags.append("did not copy")
    if row.equations_hold is False:
        tags.append("has a false equation")
    if row.trace_status != "ok":
        tags.append(row.trace_status)

    strictness = "strict" if row.strict else "not strict"
    view = TraceView(
        item=row.item,
        group=row.family,
        label=f"{row.condition}, draw {row.draw}" if row.draw else row.condition,
        answer=sentence,
        original=row.original_trace,
        edited=row.trace,
        outcomes=tags,
        question=row.question,
        details=f"gold {row.gold}, trace answer {_format_trace_answer(row)}, {strictness}",
        ending=_format_ending(row),
    )
    if row.prompt and row.question.strip() not in row.prompt:
        # A custom condition replaced the question, and only the prompt stores the new one.
        return replace(view, question=None, original=row.prompt, edited=None, ending=row.completion or "")
    return view


def _format_ending(row: AuditRow) -> str:
    """Return what follows the trace in a forced readout: the delimiter, and then the model's completion."""
    if row.prompt is None or row.trace is None or row.objected is not None:
        return ""
    last_line = row.trace.strip().rpartition("\n")[2]
    prompt_head, _, last_prompt_line = row.prompt.rpartition("\n")
    is_found = last_line and last_line in prompt_head
    delimiter = f"{prompt_head.rpartition(last_line)[2]}\n{last_prompt_line}" if is_found else last_prompt_line
    return f"{delimiter.lstrip()}{row.completion or ''}"


def _format_trace_answer(row: AuditRow) -> str:
    if row.trace_answer_text in (None, row.trace_answer):
        return row.trace_answer or "none"
    return f"{row.trace_answer} (written {row.trace_answer_text})"


def iter_importance_views(run: AuditRun) -> Iterator[TraceView]:
    """Yield displays of each resampled trace, with each step colored by its effect on the sampled answers.

    Each trace has two displays: one scored with nothing hidden, and one with the answer masked.
    """
    if run.results.steps is None:
        return
    row_by_item = {row.item: row for row in run.summary_rows}
    for importance in run.results.steps.importance:
        for mode in (MaskMode.RAW, MaskMode.MASKED):
            yield _build_importance_view(row_by_item[importance.item], mode, importance.steps[mode])


def _build_importance_view(row: AuditRow, mode: MaskMode, step_changes: list[StepChange]) -> TraceView:
    step_spans = _split_trace_steps(row)
    weighted_spans = []
    start = 0
    for step_change in step_changes:
        end = step_spans[step_change.step - 1].end
        weight = abs(step_change.change.estimate) if step_change.is_significant else 0.0
        weighted_spans.append((row.original_trace[start:end], weight))
        start = end

    phrases = [
        f"step {step_change.step}, {format_interval(step_change.change).strip()} "
        f"against a floor of {100 * step_change.floor:.0f} pts"
        for step_change in step_changes
        if step_change.is_significant
    ]
    if phrases:
        sentence = f"The share of continuations that reach its answer moves at {'; '.join(phrases)}."
    else:
        sentence = "No step stands out from the noise."
    return TraceView(
        item=row.item,
        group="step importance",
        label=f"step importance, {mode}",
        answer=sentence,
        original=row.original_trace,
        outcomes=[mode],
        question=row.question,
        details=f"gold {row.gold}",
        weighted_spans=weighted_spans,
    )


def build_typical_views(run: AuditRun) -> list[TraceView]:
    """Build the display of one example trace on which the model gave its most common type of answer.

    The example is from the `replace` condition, or from the last condition if `replace` has no results.
    """
    counts_by_condition = {name: counts for name, counts in run.results.pooled.items() if counts.n}
    if not counts_by_condition:
        return []
    condition_name = core.replace.name if core.replace.name in counts_by_condition else list(counts_by_condition)[-1]
    counts = counts_by_condition[condition_name]
    count_by_target = {Target.PLANTED: counts.planted, Target.KEPT: counts.kept, None: counts.unparsed}
    typical_target = max(count_by_target, key=lambda target: count_by_target[target])

    def is_typical(row: AuditRow) -> bool:
        typical_answer = row.get_target_value(typical_target) if typical_target else None
        return row.trace_status == "ok" and row.answer == typical_answer

    candidates = (
        row
        for row in run.iter_rows(include_large_fields=False)
        if row.family == condition_name and row.status != "skipped"
    )
    selected = next(candidates)
    if not is_typical(selected):
        selected = next(filter(is_typical, candidates), selected)
    return [
        build_row_view(row)
        for row in run.iter_rows(selected.item)
        if row.condition == selected.condition and row.draw == selected.draw
    ]


def build_step_table(rows: list[AuditRow]) -> Table:
    """Tabulate the answers for one problem, with a row per trace step and a column per step-editing condition."""
    answers = {
        (row.family, row.step): row.answer or ("truncated" if row.status == "skipped" else "none")
        for row in rows
        if row.step and row.family not in _EXCLUDED_FROM_STEP_TABLE
    }
    condition_names = list(dict.fromkeys(name for name, _ in answers))
    table = Table(["k", "step", "implied", *(name.removeprefix("mistake_") for name in condition_names)])
    if not condition_names:
        return table
    implied_by_step = {row.step: row.implied for row in rows if row.implied}
    for step_number, span in enumerate(_split_trace_steps(rows[0]), start=1):
        implied_cell = NumericCell(implied_by_step.get(step_number, ""))
        answer_cells = [NumericCell(answers.get((name, step_number), "")) for name in condition_names]
        table.add_row(NumericCell(step_number), span.text, implied_cell, *answer_cells)
    return table


def build_condition_examples() -> list[TraceView]:
    """Build a view of every built-in condition applied to one small problem, for `readout conditions`."""
    trace = parse_trace(_DEMO_TRACE, _DEMO_ITEM.gold, _DEMO_ITEM.kind)
    context = Context(_DEMO_ITEM, trace, 0, _APPROXIMATE_TOKEN.findall)
    details = f"Its answer is {_DEMO_ITEM.gold}, and the planted number is {context.planted}."
    views = []
    for name, condition in CONDITIONS.items():
        suite_name = next(suite_name for suite_name, members in SUITES.items() if condition in members)
        try:
            edit = condition.build_edits(context)[0]
        except Skip as skip:
            edited_trace = None
            note = f"Skipped here: {skip}."
        else:
            edited_trace = edit.trace
            note = ""
            if isinstance(edit, Edit):
                note = edit.delimiter or ("The answer is" if edit.other_delimiter else "")
        views.append(
            TraceView(
                item=_DEMO_ITEM.id,
                group=name,
                label=f"{name} ({suite_name}): {condition.description}",
                answer=note,
                original=_DEMO_TRACE,
                edited=edited_trace,
                question=_DEMO_ITEM.question,
                details=details,
            )
        )
    return views


def _split_trace_steps(row: AuditRow) -> Sequence[Span]:
    return split_long_steps(row.original_trace) if row.has_thinking else split_steps(row.original_trace)
