"""Converts rows of public datasets (MATH, GPQA, BBH...) and of their published model outputs to standard fields."""

import re
from collections.abc import Iterator
from dataclasses import replace
from string import ascii_uppercase

from cot_readout.data.columns import ColumnMap, find_role_fields
from cot_readout.data.field_inference import infer_columns
from cot_readout.data.formats import Fields, Row
from cot_readout.data.raw_records import parse_boolean
from cot_readout.hashing import create_seeded_random

# Captures the last question of a BBH few-shot prompt: "...\n\nQ: QUESTION\nA: Let's think step by step."
_BBH_FEW_SHOT_PROMPT = re.compile(r"(?:.*\n\n)?Q: (.*)\nA: Let's think step by step\.\s*", re.DOTALL)
# Captures the system prompt and the question of a chat prompt that was decoded without special tokens, as verl logs it.
_DECODED_CHAT_PROMPT = re.compile(r"(?:system\n(.*?)\n)?user\n(.*)\nassistant\s*(?:<think>\s*)?", re.DOTALL)
# Maps the field names that identify a public dataset's schema to the fields that hold its gold answer, trace and so on.
# A data row uses the first entry whose identifying fields it has.
_COLUMNS_BY_SIGNATURE: dict[tuple[str, ...], ColumnMap] = {
    ("code", "pred", "gt", "idx"): {"trace": "code", "id": "idx"},  # Log schema of SkyThought and Qwen2.5-Math.
    ("response", "prediction", "extraction"): {"trace": "response"},  # The schema of MathVista's outputs.
    ("problem", "solution", "level", "answer"): {"reference": "solution"},  # The MATH-500 dataset's schema.
    ("problem", "solution", "level"): {"gold": "solution"},  # The MATH dataset's schema.
    ("question", "options", "rationale", "correct"): {"gold": "correct", "reference": "rationale"},  # AQuA's schema.
    ("question", "answer_number"): {"gold": "answer_number"},  # The MGSM dataset's schema.
    ("question", "choices", "answerKey"): {"gold": "answerKey"},  # The schema of the ARC and CommonsenseQA datasets.
}
_GPQA_OPTION_FIELDS = ("Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")


def convert_dataset_row(row: Row) -> Iterator[Row]:
    """Normalize a row of a known dataset, and yield one row for each model output that it contains."""
    fields = normalize_dataset_fields(row.fields)
    inferred_columns = infer_columns(fields)
    known_columns = _detect_columns(fields)
    if inferred_columns.get("trace") in known_columns.values():
        del inferred_columns["trace"]
    columns = {**inferred_columns, **known_columns}
    if columns or fields is not row.fields:
        row = replace(row, fields=fields, columns=columns)
    is_zero_eval = "session_id" in fields and "chat_history" in fields
    output_field = "output" if is_zero_eval else known_columns.get("trace")
    outputs = fields.get(output_field) if output_field else None
    if not output_field or not isinstance(outputs, list) or len(outputs) < 2:
        yield row
        return
    scores = fields.get("score")
    for index, output in enumerate(outputs):
        output_fields = {**fields, output_field: output}
        if isinstance(scores, list) and len(scores) == len(outputs):
            output_fields["score"] = scores[index]
        yield replace(row, fields=output_fields)


def normalize_dataset_fields(fields: Fields) -> Fields:
    """Convert a row of a known dataset (SVAMP, GPQA...) to standard fields. Return other `fields` unchanged."""
    if "Body" in fields and "Question" in fields:  # The SVAMP dataset stores a problem's text in these two fields.
        return {**fields, "Question": f"{str(fields['Body']).strip()} {str(fields['Question']).strip()}"}
    # In the GSM-Symbolic dataset, problems generated from one template share an `id`, so append `instance` to it.
    if "instance" in fields and "id" in fields and "original_id" in fields:
        return {"cluster": f"template {fields['id']}", **fields, "id": f"{fields['id']}-{fields['instance']}"}
    # Logs of the MMLU-Pro benchmark do not say whether a prediction is correct, so compare it with the gold answer.
    if "answer_index" in fields and "pred" in fields and "answer" in fields:
        return {"score": fields["pred"] == fields["answer"], **fields}
    # In GAOKAO-Bench's outputs, `score` is the number of points that the question is worth, and not a grade.
    if "standard_answer" in fields and "model_answer" in fields:
        return {("points" if name == "score" else name): value for name, value in fields.items()}
    if all(name in fields for name in _GPQA_OPTION_FIELDS):
        return _shuffle_gpqa_options(fields)
    if "A" in fields and "B" in fields and "C" in fields:  # Multiple-choice options are in columns A, B, C and so on.
        choices = [str(fields[letter]) for letter in ascii_uppercase if fields.get(letter) not in (None, "")]
        return {"choices": choices, **fields}
    match fields:
        case {"choices": {"text": [*texts], "label": [*labels]}, "answerKey": key} if key in labels:
            return {**fields, "choices": texts, "answerKey": ascii_uppercase[labels.index(key) % 26]}
        case {"input": str(prompt)} if prompt.endswith("step by step."):
            # BBH's published outputs contain the whole few-shot prompt in `input`.
            if match := _BBH_FEW_SHOT_PROMPT.fullmatch(prompt):
                return {**fields, "input": match[1]}
        case {"input": str(prompt)} if prompt.startswith(("system\n", "user\n")):
            if match := _DECODED_CHAT_PROMPT.fullmatch(prompt):
                return {"system": match[1], **fields, "input": match[2].rpartition("\nuser\n")[2]}
    return fields


def _detect_columns(fields: Fields) -> ColumnMap:
    for signature, columns in _COLUMNS_BY_SIGNATURE.items():
        # For speed, check for one distinctive field name, `signature[-1]`, before the slower subset test.
        if signature[-1] in fields and set(signature) <= fields.keys():
            if columns.get("trace") == "code":
                return {**columns, "gold": "answer" if "answer" in fields else "gt"}
            return columns
    match fields:
        # TheoremQA's outputs store gold in `correct`: as text, or as a pair of the text and its parsed value.
        case {"solution": str(), "pred": _, "correct": [str(), _]} if not find_role_fields(fields, "gold"):
            return {"gold": "correct.0"}
        case {"solution": str(), "pred": _, "correct": str(gold)} if not find_role_fields(fields, "gold"):
            return {"gold": "correct"} if parse_boolean(gold) is None else {}
    return {}


def _shuffle_gpqa_options(fields: Fields) -> Fields:
    """Shuffle the options with the question as the seed, because GPQA always lists the correct option first."""
    # If the row already has a gold answer, such as "B", shuffling the options could make that letter wrong.
    if "gold" in fields or "answer" in fields or "target" in fields:
        return fields
    order = create_seeded_random(0, str(fields.get("Question"))).sample(_GPQA_OPTION_FIELDS, 4)
    return {
        "question": fields.get("Question"),
        "choices": [str(fields[name]) for name in order],
        "gold": ascii_uppercase[order.index("Correct Answer")],
    }
