"""Detects which evaluation harness, API or dataset a data row comes from, and calls the converter for its schema."""

from collections.abc import Iterable, Iterator

from cot_readout.data.api_responses import convert_api_row
from cot_readout.data.columns import ColumnMap
from cot_readout.data.formats import Fields, Row
from cot_readout.data.harness_logs import convert_helm_row, convert_lighteval_row, convert_lm_eval_row
from cot_readout.data.layouts import convert_dataset_row

_NO_GENERATED_TEXT_ERROR = (
    "this sample has no generated text. "
    "From lm-evaluation-harness or lighteval, use a task that generates, such as `generate_until`."
)


def normalize_rows(rows: Iterable[Row], columns: ColumnMap) -> Iterator[Row]:
    """Convert rows of harness logs, API responses and public datasets to rows with one output and standard fields.

    A row in an unknown schema is yielded unchanged. A row that fails to convert is yielded with an `error`.
    """
    # lm-evaluation-harness logs a problem once per answer filter, so hash each problem's outputs to skip duplicates.
    sample_hashes: set[int] = set()
    for row in rows:
        try:
            if _is_lm_eval_sample(row.fields):
                sample_hash = hash(str((row.fields["doc_id"], row.fields.get("doc"), row.fields["resps"])))
                if sample_hash in sample_hashes:
                    yield Row(row.source_location, {}, skip_reason="they repeat an output under another filter")
                else:
                    sample_hashes.add(sample_hash)
                    yield from convert_lm_eval_row(row)
            elif _is_lighteval_sample(row.fields):
                yield from convert_lighteval_row(row)
            elif _is_helm_request_state(row.fields):
                yield from convert_helm_row(row, columns)
            else:
                yield from convert_api_row(row, columns) or convert_dataset_row(row)
        except LookupError, TypeError, ValueError, AttributeError:
            yield Row(row.source_location, {}, error=_NO_GENERATED_TEXT_ERROR)


def _is_lm_eval_sample(fields: Fields) -> bool:
    return "resps" in fields and "doc_id" in fields


def _is_helm_request_state(fields: Fields) -> bool:
    return "result" in fields and isinstance(fields.get("instance"), dict) and "references" in fields["instance"]


def _is_lighteval_sample(fields: Fields) -> bool:
    return ("model_response" in fields and "doc" in fields) or ("full_prompt" in fields and "example" in fields)
