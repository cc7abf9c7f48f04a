"""Times each feature end to end at two input sizes, as a command (with its peak memory) and as a Python call."""

import argparse
import subprocess
import sys
import tempfile
from time import perf_counter
from typing import NamedTuple

import transformers
from commands import measure_command

import cot_readout
from cot_readout.config import DEFAULT_MODEL
from cot_readout.options import format_flag

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class Feature(NamedTuple):
    """A command to time. `command` is both the name of the subcommand and that of the Python function."""

    command: str
    models: list[str]
    item_counts: tuple[int, int]
    options: dict[str, object]


FEATURES = {
    "core": Feature("audit", [SMALL_MODEL], (2, 16), {}),
    "reasoning": Feature(
        "audit", [SMALL_MODEL], (1, 6), {"suite": "reasoning", "thinking": True, "max_new_tokens": 64}
    ),
    "steps": Feature("audit", [SMALL_MODEL], (1, 3), {"suite": "steps", "samples": 4, "max_new_tokens": 64}),
    "heads": Feature("heads", [SMALL_MODEL], (2, 8), {}),
    "track": Feature("track", [SMALL_MODEL, DEFAULT_MODEL], (2, 12), {"conditions": "clean,replace"}),
}


def benchmark_command(label: str, *arguments: object) -> None:
    """Run `readout` with `arguments` in a new run directory, and print its time and peak memory after `label`."""
    with tempfile.TemporaryDirectory() as output_directory:
        summary, seconds, peak_memory_bytes = measure_command(*arguments, "--out", output_directory)
    inference = f", of which inference {summary['seconds']['inference']:.1f} s" if "seconds" in summary else ""
    print(f"{label}: the command {seconds:.1f} s{inference}; peak {peak_memory_bytes / 1e9:.2f} GB", flush=True)


def benchmark_feature(name: str, feature: Feature, data: str) -> None:
    """Print the time of `feature` at each of its item counts, as a command and as a Python call."""
    flags: list[object] = []
    for option_name, value in feature.options.items():
        flags.append(format_flag(option_name))
        if value is not True:
            flags.append(value)
    run_feature = getattr(cot_readout, feature.command)
    for item_count in feature.item_counts:
        label = f"{name}, {item_count} items"
        benchmark_command(label, feature.command, *feature.models, "-n", item_count, "--data", data, *flags)
        with tempfile.TemporaryDirectory() as output_directory:
            start_time = perf_counter()
            run_feature(
                *feature.models, n=item_count, data=data, out=output_directory, progress=False, **feature.options
            )
            print(f"  in Python {perf_counter() - start_time:.1f} s", flush=True)


def time_training_step(data: str, item_count: int) -> float:
    """Return the seconds of one training step with a `ReadoutCallback`, or without one if `item_count` is 0."""
    model = transformers.AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype="float32")
    with tempfile.TemporaryDirectory() as output_directory:
        trainer = transformers.Trainer(
            model,
            transformers.TrainingArguments(output_directory, max_steps=1, save_strategy="no", disable_tqdm=True),
            train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}],
            processing_class=transformers.AutoTokenizer.from_pretrained(SMALL_MODEL),
            callbacks=[cot_readout.ReadoutCallback(every=1, n=item_count, data=data)] if item_count else [],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        start_time = perf_counter()
        trainer.train()
        return perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="builtin")
    data = parser.parse_args().data

    benchmark_command("the default audit", "audit")
    benchmark_command("--until verdict", "audit", "--until", "verdict")
    benchmark_command("1.7B, 2 items", "audit", LARGE_MODEL, "-n", 2)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            benchmark_command("core, 16 items, beside a busy program", "audit", SMALL_MODEL, "-n", 16, "--data", data)
        finally:
            busy_process.kill()
    for name, feature in FEATURES.items():
        benchmark_feature(name, feature, data)
    for item_count in (0, 2, 8):
        seconds = time_training_step(data, item_count)
        print(f"one training step, with the callback's two audits of {item_count} items: {seconds:.1f} s")


if __name__ == "__main__":
    main()
