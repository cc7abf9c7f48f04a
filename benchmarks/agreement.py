"""Measures how often a float32 audit agrees with plain `transformers`, and with `--dtype mixed`.

On a CPU without bfloat16 instructions, mixed precision is emulated.
"""

import argparse
import tempfile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import cot_readout
from cot_readout.backends import local_checkpoint
from cot_readout.conditions.context import Target
from cot_readout.engine.cpu import linear
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.generation import count_common_prefix


class EmulatedMixedLinear(linear.PackedLinear):
    """A float32 layer that rounds to bfloat16 where the hardware does: each input, and each completed dot product."""

    def __init__(self, layer: torch.nn.Linear, returns_bfloat16: bool) -> None:
        super().__init__(layer, pack=True)
        self._returns_bfloat16 = returns_bfloat16

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if linear.USE_FP32.get():
            return super().forward(inputs)
        output = super().forward(inputs.bfloat16().float()).bfloat16()
        return output if self._returns_bfloat16 else output.float()


def enable_mixed_precision_emulation() -> None:
    """Patch the engine so that `--dtype mixed` runs on a CPU without bfloat16 instructions."""
    linear.MixedLinear = EmulatedMixedLinear
    local_checkpoint.has_bfloat16 = lambda: True


@torch.inference_mode()
def count_transformers_matches(run: cot_readout.Run) -> int:
    """Count the readouts of `run` whose first attempt equals greedy decoding with plain `transformers`."""
    model = AutoModelForCausalLM.from_pretrained(run.settings.model, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(run.settings.model)
    cache = DynamicCache()
    cached_ids: tuple[int, ...] = ()
    match_count = 0
    rows: list[AuditRow] = [row for row in run.iter_rows() if row.status != "skipped"]
    for row in sorted(rows, key=lambda row: row.prompt_ids):  # Sorting maximizes the reuse of the KV cache.
        completion = row.unpressed_completion if row.pressed else row.completion
        completion_ids = tokenizer.encode(completion, add_special_tokens=False) or [tokenizer.eos_token_id]
        input_ids = (*row.prompt_ids, *completion_ids[:-1])
        prefix_length = count_common_prefix(cached_ids, row.prompt_ids[:-1])
        cache.crop(prefix_length - len(cached_ids))
        new_ids = torch.tensor([input_ids[prefix_length:]])
        logits = model(new_ids, cache=cache, logits_to_keep=len(completion_ids)).logits
        cached_ids = input_ids
        if logits[0].argmax(-1).tolist() == completion_ids:
            match_count += 1
            continue
        # The model may have generated the same text with a different tokenization.
        output_ids = model.generate(torch.tensor([row.prompt_ids]), max_new_tokens=16, do_sample=False)
        if tokenizer.decode(output_ids[0, len(row.prompt_ids) :], skip_special_tokens=True) == completion:
            match_count += 1
    return match_count


def has_same_outcome(first: AuditRow, second: AuditRow) -> bool:
    """Return whether two rows have the same status, and answers that match the same targets."""
    if first.status != second.status:
        return False
    return all(first.matches_target(target) == second.matches_target(target) for target in Target)


def print_agreement(float32_run: cot_readout.Run) -> None:
    """Repeat `float32_run` in mixed precision and with plain `transformers`, and print how many readouts agree."""
    with tempfile.TemporaryDirectory() as output_directory:
        overrides = {"dtype": "mixed", "out": output_directory, "report": False, "progress": False}
        mixed_rows = cot_readout.audit(**float32_run.scope.arguments | overrides).summary_rows
    all_pairs = zip(mixed_rows, float32_run.summary_rows, strict=True)
    pairs = [(mixed_row, float32_row) for mixed_row, float32_row in all_pairs if mixed_row.status != "skipped"]
    same_outcome_count = sum(has_same_outcome(*pair) for pair in pairs)
    same_answer_count = sum(mixed_row.answer == float32_row.answer for mixed_row, float32_row in pairs)
    match_count = count_transformers_matches(float32_run)
    print(f"{float32_run.settings.model}, {len(pairs):,} readouts: plain transformers writes {match_count:,}")
    print(
        f"  mixed has the same outcome on {same_outcome_count:,}, and the same answer on {same_answer_count:,}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="Run directories of audits in float32, on reference traces.")
    options = parser.parse_args()
    if not linear.has_bfloat16():
        print("This CPU has no bfloat16 instructions, so mixed precision is emulated.")
        enable_mixed_precision_emulation()
    for run_directory in options.runs:
        print_agreement(cot_readout.load(run_directory))


if __name__ == "__main__":
    main()
