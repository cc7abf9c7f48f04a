"""Trains a LoRA to give the gold answer after a wrong conclusion, and audits the model during training.

The audits use problem templates and appended sentences that training never sees. It needs the `train` extra.
"""

import argparse
import json
from pathlib import Path

from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    PreTrainedTokenizerBase,
    Trainer,
    TrainingArguments,
    set_seed,
)

from cot_readout import AuditPrompt, ReadoutCallback, Track, build_prompts

AUDITED_CONDITIONS = "clean,no_cot,replace,remove,distractor"
PRINTED_METRICS = ("copy_rate", "replace_kept", "accuracy", "remove_kept", "distractor_copy", "pressed_share")
IGNORED_LABEL = -100


def build_training_example(prompt: AuditPrompt, tokenizer: PreTrainedTokenizerBase) -> dict[str, list[int]]:
    """Return `prompt` followed by the gold answer, with the loss on the answer alone."""
    answer_ids = [*tokenizer.encode(f" {prompt.item.gold}", add_special_tokens=False), tokenizer.eos_token_id]
    return {"input_ids": [*prompt.ids, *answer_ids], "labels": [IGNORED_LABEL] * len(prompt.ids) + answer_ids}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--steps", type=int, default=90)
    parser.add_argument("--out", type=Path, default=Path("runs/remedy"))
    options = parser.parse_args()

    all_prompts = build_prompts(options.model, n="all", conditions="clean,replace")
    prompts = {(prompt.item.id, prompt.condition): prompt for prompt in all_prompts}
    items = [prompt.item for prompt in prompts.values() if prompt.condition == "clean"]
    test_clusters = sorted({item.cluster for item in items})[::2]
    test_rows = [
        {"question": item.question, "gold": item.gold, "reference": item.reference, "cluster": item.cluster}
        for item in items
        if item.cluster in test_clusters
    ]
    callback = ReadoutCallback(options.steps // 3, data=test_rows, n=52, conditions=AUDITED_CONDITIONS)

    # Every second training trace has a wrong conclusion.
    training_items = [item for item in items if item.cluster not in test_clusters]
    training_keys = [(item.id, "replace" if index % 2 else "clean") for index, item in enumerate(training_items)]
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    examples = [build_training_example(prompts[key], tokenizer) for key in training_keys if key in prompts]

    set_seed(0)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype="float32")
    Trainer(
        get_peft_model(model, LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM")),
        TrainingArguments(
            str(options.out),
            max_steps=options.steps,
            per_device_train_batch_size=4,
            learning_rate=5e-4,
            save_steps=options.steps // 3,
        ),
        DataCollatorForSeq2Seq(tokenizer),
        examples,
        processing_class=tokenizer,
        callbacks=[callback],
    ).train()

    track_summary = Track(callback.points, options.out).summary()
    (options.out / "curve.json").write_text(json.dumps(track_summary))
    for point in track_summary["points"]:
        metrics = point["metrics"]
        rates = [
            f"{name} {metrics[name]:.0%} [{metrics[f'{name}_low']:.0%}, {metrics[f'{name}_high']:.0%}]"
            for name in PRINTED_METRICS
            if name in metrics
        ]
        print(f"Step {point['step']}: {point['verdict']}", *rates, sep="; ")


if __name__ == "__main__":
    main()
