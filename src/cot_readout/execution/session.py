"""Runs the inference jobs of one CLI command, and stores their results and metadata in the run directory."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from time import perf_counter

from pydantic import JsonValue

from cot_readout.backends.base import Backend, NoiseReporter
from cot_readout.backends.remote.journal import JournalingBackend, ResponseJournal
from cot_readout.config import ModelConfig
from cot_readout.execution.backend_loader import BackendLoader
from cot_readout.execution.batching import Stage
from cot_readout.execution.ray_cluster import open_ray_executor
from cot_readout.execution.ray_executor import RayExecutor, StageResult
from cot_readout.execution.setup import RunSetup
from cot_readout.generation import Usage
from cot_readout.progress import Progress
from cot_readout.prompts.builder import PromptBuilder
from cot_readout.reporting.page_files import remove_generated_page
from cot_readout.storage.directory import JOURNAL_NAME, REPORT_NAME, lock_run_directory, resolve_run_directory
from cot_readout.storage.group_commit import open_result_writer
from cot_readout.storage.metadata import Identity, Scope, ScopePart, ServerNoise, Settings
from cot_readout.storage.store import Store

_MIN_TOKENS_FOR_TIME_ESTIMATE = 10_000


@contextmanager
def open_session(
    kind: str,
    setup: RunSetup[ModelConfig],
    parent: Path | None = None,
    directory_label: str | None = None,
    loader: BackendLoader | None = None,
    **extra_identity: JsonValue,
) -> Iterator[Session]:
    """Lock the run directory, creating it if necessary, and yield a session that writes to it.

    Args:
        kind: The name of the experiment.
        setup: The resolved options, data and model.
        parent: The parent of the run directory if `--out` is not set. The default is `runs`.
        directory_label: A word for the default name of the run directory, after the model and the data.
        loader: The loader of the backend, if several sessions share one.
        extra_identity: Experiment-specific values that must also match for stored results to be reused.

    Raises:
        ReadoutError: The directory is locked or not writable, or contains anything but a run with the same identity.
    """
    identity = {"kind": kind, **setup.get_identity(), **_get_token_limit_identity(setup), **extra_identity}
    labels = [setup.model.name, Path(setup.dataset.name).stem]
    if directory_label:
        labels.append(directory_label)
    directory = resolve_run_directory(setup.config.output_directory, labels, identity, parent)
    with lock_run_directory(directory, identity) as store, ExitStack() as exit_stack:
        yield Session(store, setup, exit_stack, loader)


def _get_token_limit_identity(setup: RunSetup[ModelConfig]) -> Identity:
    """Return the identity entries that distinguish an explicit `--max-new-tokens` from a default of the same value.

    Only the default stops at repetition loops and grows with the length of a continued trace.
    """
    explicit_limit = setup.config.max_new_tokens
    default_limit = None if explicit_limit else setup.prompt_builder.max_new_tokens
    return {"max_new_tokens": explicit_limit, "default_max_new_tokens": default_limit}


class Session:
    """Runs and stores the inference jobs of one command. The model is loaded, or Ray started, only if there are jobs.

    Attributes:
        store: The run directory's database.
        setup: The resolved options, data and model.
        scope: The items and tasks that this command requested, which the summary covers.
    """

    def __init__(
        self,
        store: Store,
        setup: RunSetup[ModelConfig],
        exit_stack: ExitStack,
        loader: BackendLoader | None,
        role: str = "",
    ) -> None:
        self.store = store
        self.setup = setup
        self.scope = Scope(
            size=len(setup.items),
            available_item_count=len(setup.dataset.items),
            arguments=setup.config.get_arguments(),
            parts=[],
        )
        self._exit_stack = exit_stack
        self._role = role
        self._progress = Progress(setup.config.progress)
        self._loader = loader or BackendLoader(setup.model, setup.config.progress)
        self._inference_seconds = 0.0
        self._recorded_backend_names: set[str] = set()
        if store.read_metadata().request is None:
            self._save_scope()

    @property
    def backend(self) -> Backend:
        """The inference backend in this process. The first access loads the model."""
        return self._loader.backend

    def add_to_scope(self, items: list[str], tasks: list[str]) -> None:
        """Record which `items` (by key) and `tasks` (such as condition names) the run's summary must include.

        The first call in a session replaces the items and tasks that an earlier command recorded.
        """
        self.scope.parts.append(ScopePart(items=items, tasks=tasks))
        self._save_scope()

    def run_stage[Job](self, stage: Stage[Job], jobs: Sequence[Job], label: str) -> None:
        """Run `jobs` with the function `stage`, locally or on Ray, and store each result."""
        if not jobs:
            return
        prompt_builder = self.setup.prompt_builder
        if self._ray_executor:
            self._save_results(self._ray_executor.run_stage(stage, prompt_builder, jobs), label, len(jobs))
            return
        backend = self.backend
        results = (StageResult(backend.name, result) for result in stage(prompt_builder, backend, jobs))
        # Only stages use the journal: the checks of a server's weights and speed must really be sent.
        with backend.use_journal(self._journal) if isinstance(backend, JournalingBackend) else nullcontext():
            self._save_results(results, label, len(jobs))
        if isinstance(backend, NoiseReporter) and not self._role:
            self._record_noise(backend)

    @contextmanager
    def switch_model(self, prompt_builder: PromptBuilder, role: str) -> Iterator[Session]:
        """Unload this session's model, and yield a session for a second model, such as a judge, on the same store.

        `role` names that model's journal. Its requests are not added to the run's usage or noise.
        """
        self._loader.unload()
        setup = replace(self.setup, config=prompt_builder.config, prompt_builder=prompt_builder)
        session = Session(self.store, setup, self._exit_stack, loader=None, role=role)
        yield session
        session._journal.delete()
        self._inference_seconds += session._inference_seconds

    def estimate_seconds(self, generated_count: int, prompt_count: int = 0) -> float | None:
        """Estimate the time to generate `generated_count` tokens and to read `prompt_count` tokens of prompts.

        Returns:
            None, without benchmarking the backend, if the counts are small, progress is off, or the run uses Ray or
            a chat API.
        """
        is_short = generated_count + prompt_count <= _MIN_TOKENS_FOR_TIME_ESTIMATE
        if is_short or not self.setup.config.progress or self.setup.model.chat_service or self._ray_executor:
            return None
        return self._loader.estimate_seconds(generated_count, prompt_count)

    def print_message(self, message: str) -> None:
        """Print `message` to standard error, unless progress output is off."""
        self._progress.print_message(message)

    def record_completion(self) -> None:
        """Store the timings, and add this command's item count to the run's history of summarized sample sizes."""
        with self.store.update_metadata() as metadata:
            metadata.seconds = self._get_timings()
            metadata.summarised_at = sorted({*metadata.summarised_at, self.scope.size})
            if self._journal.usage.requests:
                metadata.server_usage = (metadata.server_usage or Usage()) + self._journal.usage
        self._journal.delete()

    @cached_property
    def _journal(self) -> ResponseJournal:
        """The responses of a server that the store may not have yet. A local model leaves it empty."""
        model = self.setup.model
        file_name = f"{self._role}-{JOURNAL_NAME}" if self._role else JOURNAL_NAME
        return ResponseJournal(self.store.directory / file_name, [dict(model.identity), model.probe_completions])

    @cached_property
    def _ray_executor(self) -> RayExecutor | None:
        config = self.setup.config
        if not config.ray and config.workers in (None, 1):
            return None
        use_gpus = config.device != "cpu"
        return self._exit_stack.enter_context(open_ray_executor(config.workers, config.ray, use_gpus))

    def _save_results(self, results: Iterator[StageResult], label: str, job_count: int) -> None:
        start_time = perf_counter()
        token_counts: dict[str, int] = {}
        with (
            self._progress.open_meter(label, job_count) as advance_meter,
            open_result_writer(self.store) as save_result,
        ):
            for backend_name, result in results:
                self._record_environment(backend_name)
                save_result(result)
                if result.token_count:
                    token_counts[result.item] = result.token_count
                detail = f"{sum(token_counts.values()):,} tokens" if token_counts else ""
                advance_meter(0 if result.is_partial else 1, detail)
        self._inference_seconds += perf_counter() - start_time

    def _save_scope(self) -> None:
        # Delete any existing report, because it may cover other items and conditions than this command requests.
        remove_generated_page(self.store.directory / REPORT_NAME)
        dataset = self.setup.dataset
        settings = Settings(
            model=self.setup.model.name,
            data=dataset.name,
            seed=self.setup.config.seed,
            left_out=dict(dataset.left_out),
            notes=list(dataset.notes),
        )
        with self.store.update_metadata() as metadata:
            metadata.settings = settings
            metadata.request = self.scope
            if self.setup.model.ignores_seeds:
                metadata.server_ignores_seeds = True
            metadata.seconds = self._get_timings()

    def _get_timings(self) -> dict[str, float]:
        return {"load": round(self._loader.load_seconds, 2), "inference": round(self._inference_seconds, 2)}

    def _record_noise(self, backend: NoiseReporter) -> None:
        counts = backend.get_noise_counts()
        if counts.repeated:
            with self.store.update_metadata() as metadata:
                metadata.server_noise = ServerNoise(repeated=counts.repeated, differed=counts.differed)

    def _record_environment(self, backend_name: str) -> None:
        from importlib.metadata import version

        if backend_name in self._recorded_backend_names:
            return
        self._recorded_backend_names.add(backend_name)
        environment = {"backend": backend_name, "python": platform.python_version()}
        environment |= {package: version(package) for package in ("cot-readout", "torch", "transformers")}
        with self.store.update_metadata() as metadata:
            if environment not in metadata.environments:
                metadata.environments = [*metadata.environments, environment]
