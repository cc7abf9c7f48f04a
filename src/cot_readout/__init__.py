"""Find out whether a language model copies its final answer from the end of its chain of thought."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cot_readout.backends.base import Backend, ModelSpec
    from cot_readout.conditions.context import Context, Edit
    from cot_readout.errors import ReadoutError, Skip
    from cot_readout.experiments.audit import audit
    from cot_readout.experiments.audit.prompt_preview import AuditPrompt, build_prompts
    from cot_readout.experiments.base.run import Run, compare, load, report
    from cot_readout.experiments.heads import heads
    from cot_readout.experiments.hints import hints
    from cot_readout.experiments.hints.hint_types import Hint
    from cot_readout.experiments.replicate import replicate
    from cot_readout.experiments.replicate.results import Replication
    from cot_readout.experiments.scan import scan
    from cot_readout.experiments.track.results import Track
    from cot_readout.experiments.track.run import track
    from cot_readout.generation import Completion, PrefixConstraint, Request, Sampling, Stop
    from cot_readout.integrations.trainer_callback import ReadoutCallback as ReadoutCallback

__all__ = [
    "AuditPrompt",
    "Backend",
    "Completion",
    "Context",
    "Edit",
    "Hint",
    "ModelSpec",
    "PrefixConstraint",
    "ReadoutError",
    "Replication",
    "Request",
    "Run",
    "Sampling",
    "Skip",
    "Stop",
    "Track",
    "audit",
    "build_prompts",
    "compare",
    "heads",
    "hints",
    "load",
    "replicate",
    "report",
    "scan",
    "track",
]
# A name is imported on first use, so that a command loads only its own experiment. `ReadoutCallback` takes seconds.
_NAMES_BY_MODULE = {
    "backends.base": ("Backend", "ModelSpec"),
    "conditions.context": ("Context", "Edit"),
    "errors": ("ReadoutError", "Skip"),
    "experiments.audit": ("audit",),
    "experiments.audit.prompt_preview": ("AuditPrompt", "build_prompts"),
    "experiments.base.run": ("Run", "compare", "load", "report"),
    "experiments.heads": ("heads",),
    "experiments.hints": ("hints",),
    "experiments.hints.hint_types": ("Hint",),
    "experiments.replicate": ("replicate",),
    "experiments.replicate.results": ("Replication",),
    "experiments.scan": ("scan",),
    "experiments.track.results": ("Track",),
    "experiments.track.run": ("track",),
    "generation": ("Completion", "PrefixConstraint", "Request", "Sampling", "Stop"),
    "integrations.trainer_callback": ("ReadoutCallback",),
}

if not TYPE_CHECKING:  # Type checkers would otherwise accept any attribute.

    def __getattr__(name: str) -> object:
        for module_name, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module_name}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
