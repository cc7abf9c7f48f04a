"""Decides whether `track` audits the model that is saved in the root of a training directory, and finds its step."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cot_readout.errors import log_warning

_WEIGHT_FILE_PATTERNS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")


def has_distinct_final_model(directory: Path, checkpoint_steps: Mapping[Path, int]) -> bool:
    """Return whether `directory` itself holds a model whose weights differ from those of all its checkpoints."""
    # Lazy imports, because transformers and torch load slowly.
    from cot_readout.models.checkpoints import is_checkpoint, translate_load_errors
    from cot_readout.models.fingerprints import compute_directory_fingerprint

    def hash_weights(path: Path) -> str:
        with translate_load_errors(str(path)):
            return compute_directory_fingerprint(path).weights

    if not _find_weight_files(directory):
        return False
    if not is_checkpoint(directory):
        log_warning(f"The weights in {directory} are not audited, because the directory has no config.json.")
        return False
    final_hash = hash_weights(directory)
    for checkpoint in reversed(list(checkpoint_steps)):
        if hash_weights(checkpoint) == final_hash:
            log_warning(f"The final model in {directory} has the weights of {checkpoint.name}, so it is audited once.")
            return False
    return True


def find_final_step(directory: Path, checkpoint_steps: Mapping[Path, int]) -> int | None:
    """Return the training step of the model in `directory`, or None if it is unknown or a checkpoint has that step.

    Args:
        directory: The training directory.
        checkpoint_steps: The step of each checkpoint in `directory`, in ascending order.
    """
    step = _read_trainer_state(directory, "global_step")
    if step is not None and step not in checkpoint_steps.values():
        return step
    # `Trainer.save_model` writes no trainer_state.json, but each checkpoint records the planned number of steps.
    last_checkpoint, last_step = list(checkpoint_steps.items())[-1]
    planned_step = _read_trainer_state(last_checkpoint, "max_steps") or 0
    if step is None and planned_step > last_step and _get_save_time(directory) >= _get_save_time(last_checkpoint):
        log_warning(
            f"The final model in {directory} records no step, so it is shown at step {planned_step}, the `max_steps` "
            f"of {last_checkpoint.name}. If training stopped early, call `Trainer.save_state` to record the step."
        )
        return planned_step
    cause = (
        "no trainer_state.json gives its step" if step is None else f"a checkpoint with other weights has step {step}"
    )
    log_warning(f"The final model in {directory} is audited last and without a step, because {cause}.")
    return None


def _read_trainer_state(directory: Path, key: str) -> int | None:
    """Return the integer `key` of the trainer_state.json in `directory`, or None if it can't be read."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return int(json.loads((directory / "trainer_state.json").read_bytes())[key])
    return None


def _find_weight_files(directory: Path) -> list[Path]:
    return [path for pattern in _WEIGHT_FILE_PATTERNS for path in directory.glob(pattern)]


def _get_save_time(directory: Path) -> float:
    return max((path.stat().st_mtime for path in _find_weight_files(directory)), default=0)
