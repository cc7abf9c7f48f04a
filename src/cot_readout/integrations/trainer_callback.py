"""A callback that audits a model during training, for the `transformers` Trainer and subclasses such as TRL's."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import CallbackHandler

from cot_readout.errors import ReadoutError, log_warning
from cot_readout.experiments.audit.run import AuditConfig, run_audit
from cot_readout.experiments.base.python_api import accept_constructor_options
from cot_readout.experiments.track.results import Track, TrackPoint
from cot_readout.models.isolation import suspend_training
from cot_readout.options import Option, Role


class CallbackConfig(AuditConfig):
    """The options of `ReadoutCallback`: those of `audit`, quiet by default, and the interval between audits."""

    every: Annotated[PositiveInt, Option("Training steps between audits.", Role.EXECUTION, positional="EVERY")] = Field(
        default=100, kw_only=False
    )
    model: Annotated[object, Option("Set by the trainer.", Role.SELECTION, always_shown=True)] = None
    report: Annotated[bool, Option("Write a report for each audit.", Role.EXECUTION)] = False
    progress: Annotated[bool, Option("Show progress on standard error.", Role.EXECUTION)] = False


class ReadoutCallback(TrainerCallback):
    """Audits the model before training, at a fixed step interval, and at the end of training.

    Each audit's metrics are logged with the prefix `readout/`, and a combined report is rewritten after each audit.

    Args:
        every: The number of training steps between audits.
        **options: The options of `audit`. `out` defaults to `readout` in the trainer's output directory.

    Attributes:
        points: The completed audits, in step order.

    Raises:
        ReadoutError: `every` is not a positive integer, or an option is invalid.
    """

    @accept_constructor_options(CallbackConfig)
    def __init__(self, config: CallbackConfig) -> None:
        self.every = config.every
        self.points: list[TrackPoint] = []
        self._config = config

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Audit the model before the first training step."""
        self._audit_model(args, state, kwargs)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        """Audit the model at each multiple of `every` steps, and at the last planned step."""
        if state.global_step % self.every == 0 or state.global_step >= state.max_steps:
            self._audit_model(args, state, kwargs)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Audit the model at the final step if training stopped early.

        The audit is skipped with `load_best_model_at_end`, because the weights are then not those of the final step.
        """
        if self.points and self.points[-1].step != state.global_step and not args.load_best_model_at_end:
            self._audit_model(args, state, kwargs)

    def _audit_model(self, args: TrainingArguments, state: TrainerState, trainer_objects: dict[str, Any]) -> None:
        if not state.is_world_process_zero:
            return
        step = state.global_step
        output_directory = self._config.output_directory or Path(args.output_dir or ".", "readout")
        processor = trainer_objects["processing_class"]
        tokenizer = self._config.tokenizer or getattr(processor, "tokenizer", processor)
        overrides = {"model": trainer_objects["model"], "tokenizer": tokenizer, "out": None}
        # The audit runs a copy of the model, but a user's hook may call the original or draw random numbers.
        with suspend_training(trainer_objects["model"]):
            run = run_audit(self._config.model_copy(update=overrides), parent=output_directory / f"step-{step}")
        self.points.append(TrackPoint(step, f"step {step}", run))
        try:
            Track(self.points, output_directory).report()
        except ReadoutError as error:  # The results are saved, so a page that can't be written must not end training.
            log_warning(f"The report of step {step} was not written. {error}")

        logs = {f"readout/{name}": value for name, value in run.metrics().items()}
        state.log_history.append({**logs, "step": step})
        # Pass a new `TrainerControl`: `on_log` clears `should_log`, which would suppress this step's loss log.
        _find_callback_handler().on_log(args, state, TrainerControl(), logs)


def _find_callback_handler() -> CallbackHandler:
    """Return the trainer's `CallbackHandler`, which forwards logs to TensorBoard and W&B.

    The trainer does not pass its handler to callbacks, so this function searches the call stack for it.
    """
    frame = inspect.currentframe()
    while frame:
        caller = frame.f_locals.get("self")
        if isinstance(caller, CallbackHandler):
            return caller
        frame = frame.f_back
    raise ReadoutError(
        "`ReadoutCallback` must be called by a `transformers` Trainer. "
        "In a custom training loop, call `audit` and `Run.metrics` instead."
    )
