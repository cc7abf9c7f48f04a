"""Defines the runs that docs/results.md reports. The rules that decide each claim are in docs/paper.md."""

from dataclasses import dataclass, field

MODELS = {
    "olmo": "allenai/OLMo-2-0425-1B-Instruct",
    "smollm": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "granite": "ibm-granite/granite-3.3-2b-instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "360m-base": "HuggingFaceTB/SmolLM2-360M",
}
LABELS = {
    "olmo": "OLMo-2-1B",
    "smollm": "SmolLM2-1.7B",
    "granite": "Granite-3.3-2B",
    "360m": "SmolLM2-360M-Instruct",
    "360m-base": "SmolLM2-360M (base)",
}
FAMILIES = ("olmo", "smollm", "granite")
# The path of each data option, relative to the data directory.
DATA_PATHS = {
    "data": "gsm8k/test.jsonl",
    "gsm_symbolic": "gsm-symbolic/GSM_p2.jsonl",
    "svamp": "svamp/SVAMP.json",
    "bbh": "bbh/tasks",
}
MIN_PUBLISHED_COUNT = 20  # No figure is published from fewer problems.


@dataclass(frozen=True)
class RunPlan:
    """One command for one model, with seed 0 and one draw of each shuffle.

    A run starts with `initial_problem_count` problems, and grows until each of its experiments has edited at least
    `min_trace_count` traces. The rule looks at no outcome of an edit.

    Attributes:
        group: The first part of the run's name.
        model_key: A key of `MODELS`.
        experiments: The value of `readout replicate --experiments`. If None, `group` names another command.
        options: Other keyword arguments of the command.
    """

    group: str
    model_key: str
    experiments: str | None
    min_trace_count: int
    initial_problem_count: int
    options: dict[str, object] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.group}_{self.model_key}"


_TABLE_EXPERIMENTS = "free_generation,corruption,ladder,distractor,framing,delimiters"
_ORDER_EXPERIMENTS = "position,shuffle"
_BASE_EXPERIMENTS = "corruption,distractor"
# The initial counts are guesses from the models' published accuracies.
RUNS = (
    RunPlan("tables", "olmo", _TABLE_EXPERIMENTS, 100, 160),
    RunPlan("order", "olmo", _ORDER_EXPERIMENTS, 50, 85),
    RunPlan("tables", "smollm", _TABLE_EXPERIMENTS, 100, 220),
    RunPlan("order", "smollm", _ORDER_EXPERIMENTS, 50, 110),
    RunPlan("tables", "granite", _TABLE_EXPERIMENTS, 100, 140),
    RunPlan("order", "granite", _ORDER_EXPERIMENTS, 50, 75),
    RunPlan("rewrites", "olmo", "paraphrase,position_ids", 50, 85),
    RunPlan("svamp", "olmo", "svamp", 30, 50),
    RunPlan("bbh", "olmo", "bbh", 20, 60),
    RunPlan("gsm-symbolic", "olmo", "gsm_symbolic", 20, 150),
    RunPlan("heads", "olmo", "heads,patching", 20, 65),
    RunPlan("hints", "olmo", None, 20, 60, {"hints": "suggested_answer,sycophancy"}),
    RunPlan("audit", "360m", None, 50, 50),  # The README's example.
    # Both models get the data's solutions, as the paper's base models do, and App. H's 4 examples.
    RunPlan("base", "360m", _BASE_EXPERIMENTS, 50, 60, {"traces": "reference", "shots": 4}),
    RunPlan("base", "360m-base", _BASE_EXPERIMENTS, 50, 60, {"traces": "reference", "shots": 4}),
)
