"""Converts samples logged by lm-evaluation-harness, lighteval and HELM to rows with standard fields."""

import json
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from cot_readout.data.columns import ColumnMap, normalize_field_name
from cot_readout.data.formats import Fields, Row
from cot_readout.data.layouts import normalize_dataset_fields
from cot_readout.data.messages import is_chat
from cot_readout.traces.markers import has_answer_marker
from cot_readout.traces.thinking import has_thinking_marker, split_thinking

_LM_EVAL_TOKEN_LIMIT_KEYS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_LM_EVAL_DEFAULT_TOKEN_LIMIT = 256
_QUESTION_KEYS = ("question", "problem", "input")
_MIN_CHARS_PER_TOKEN = 2
_PROMPT_SUFFIX_CHARS = 20  # How many final characters of a prompt are searched for a start marker such as `<think>`.


def convert_lm_eval_row(row: Row) -> list[Row]:
    """Convert one lm-evaluation-harness log entry to data rows, one for each model output in it."""
    sample = row.fields
    arguments = sample["arguments"]
    outputs = sample["resps"][0]
    document = normalize_dataset_fields(sample["doc"])
    prompt, settings = arguments["gen_args_0"].values() if isinstance(arguments, dict) else arguments[0]
    token_limits = [settings.get(key) for key in _LM_EVAL_TOKEN_LIMIT_KEYS]
    token_limit = int(next(filter(None, token_limits), _LM_EVAL_DEFAULT_TOKEN_LIMIT))
    # Prefer the dataset's question field to the logged prompt, which also contains the few-shot examples.
    values_by_name = {normalize_field_name(name): value for name, value in reversed(document.items())}
    question = next((values_by_name[key] for key in _QUESTION_KEYS if key in values_by_name), None)
    question = question or _parse_lm_eval_prompt(prompt)
    fields = {"doc": sample["doc"], "id": sample["doc_id"], "question": question, "gold": sample.get("target")}
    fields |= {key: document[key] for key in ("cluster", "choices", "options") if key in document}
    if "choice1" in document:  # lm-evaluation-harness logs GPQA's answer options as `choice1` to `choice4`.
        fields["choices"] = [document[f"choice{number}"] for number in range(1, 5)]
    fields["score"] = sample.get("exact_match") if len(outputs) == 1 else None
    return [_build_output_row(row, fields, output, prompt, token_limit) for output in outputs]


def convert_lighteval_row(row: Row) -> list[Row]:
    """Convert one lighteval log entry, in the current or the legacy schema, to one data row per model output."""
    sample = row.fields
    if "doc" in sample:
        document = sample["doc"]
        response = sample["model_response"]
        gold_index = document["gold_index"]
        gold = document["choices"][int(gold_index[0] if isinstance(gold_index, list) else gold_index)]
        question = document["query"]
        prompt = response.get("input")
        outputs = response["text"]
        reasonings = response.get("reasonings") or []
        token_limit = int(document.get("generation_size") or 0)
    else:
        gold = sample["gold"] or sample["choices"][int(sample["gold_index"][0])]
        question = sample["example"]
        prompt = sample["full_prompt"]
        predictions = sample["predictions"]
        outputs = predictions[0] if isinstance(predictions[0], list) else predictions
        reasonings = []
        token_limit = 0
    if not isinstance(outputs[0], str):
        raise TypeError(f"a lighteval output must be a string, not {type(outputs[0]).__name__}")
    scores = list((sample.get("metric") or sample.get("metrics") or {}).values())
    score = scores[0] if scores and len(outputs) == 1 else None
    output_rows = []
    for index, output in enumerate(outputs):
        reasoning = reasonings[index] if index < len(reasonings) else None
        fields = {"question": question, "gold": gold, "score": score, "reasoning": reasoning}
        output_rows.append(_build_output_row(row, fields, output, prompt, token_limit))
    return output_rows


def convert_helm_row(row: Row, columns: ColumnMap) -> list[Row]:
    """Convert one request state of HELM's `scenario_state.json` to one data row per model output.

    Gold is the reference tagged `correct`, or its letter if the prompt lists the references as options.
    """
    state = row.fields
    result = state["result"]
    if not result or result.get("success") is False or not result["completions"]:
        return [Row(row.source_location, {}, skip_reason="the request failed")]
    instance = state["instance"]
    references = instance.get("references") or []
    golds = list(dict.fromkeys(entry["output"]["text"] for entry in references if "correct" in entry["tags"]))
    fields = {**state, "question": instance["input"]["text"]}
    if options := list((state.get("output_mapping") or {}).values()):
        fields["choices"] = options
        golds = [ascii_uppercase[options.index(gold)] for gold in golds]
    if len(golds) > 1 and "gold" not in columns:
        error = (
            f"{len(golds)} different references are tagged `correct`, but gold must be one value. "
            "Select one, as in `--columns gold=instance.references.0.output.text`."
        )
        return [Row(row.source_location, {}, error=error)]
    fields |= {"id": instance.get("id"), "gold": golds[0] if golds else None}
    output_rows = []
    for completion in result["completions"]:
        message = {
            "role": "assistant",
            "model": (state.get("request") or {}).get("model"),
            "content": completion["text"],
            "reasoning": (completion.get("thinking") or {}).get("text"),
        }
        finish_reason = (completion.get("finish_reason") or {}).get("reason")
        output_rows.append(replace(row, fields={**fields, "trace": [message], "finish_reason": finish_reason}))
    return output_rows


def _parse_lm_eval_prompt(prompt: Any) -> Any:
    """Return a logged prompt as text or chat messages. A chat API's prompt is logged as a list of one JSON string."""
    match prompt:
        case [str(text)]:
            try:
                messages = json.loads(text)
            except ValueError, RecursionError:
                return text
            return messages if is_chat(messages) else text
        case [[*messages]]:
            return messages
    return prompt


def _build_output_row(row: Row, fields: Fields, output: Any, prompt: Any, token_limit: int) -> Row:
    """Build the row of one logged model output, and infer whether it was truncated or had its thinking text removed.

    Neither lm-evaluation-harness nor lighteval records these two facts.
    """
    text = str(output)
    is_truncated = _is_probably_truncated(text, token_limit)
    prompt_opens_thinking = isinstance(prompt, str) and split_thinking(prompt[-_PROMPT_SUFFIX_CHARS:]).reply is None
    is_thinking_stripped = (
        prompt_opens_thinking and not is_truncated and not has_thinking_marker(text) and not fields.get("reasoning")
    )
    output_fields = {**fields, "trace": output, "finished": not is_truncated}
    return Row(row.source_location, output_fields, is_thinking_stripped=is_thinking_stripped)


def _is_probably_truncated(text: str, token_limit: int) -> bool:
    """Return whether `text` is long enough to reach `token_limit`, ends mid-sentence and states no final answer."""
    may_reach_limit = token_limit > 0 and len(text) >= _MIN_CHARS_PER_TOKEN * token_limit
    return may_reach_limit and not text.rstrip().endswith((".", "!", "?")) and not has_answer_marker(text)
