"""Progress on standard error: a progress bar in a terminal or notebook, and periodic lines in a log."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich.console import Console

from cot_readout.errors import escape_control_characters

_LOG_INTERVAL_SECONDS = 30

# A progress callback. It takes the number of newly completed units of work and a status text to display.
type Meter = Callable[[int, str], None]


class Progress:
    """Prints progress, or nothing if `enabled` is False."""

    def __init__(self, enabled: bool) -> None:
        self._console = Console(
            stderr=True, quiet=not enabled, markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    def print_message(self, message: str) -> None:
        """Print one status line."""
        self._console.print(escape_control_characters(message), style="dim")

    def track_progress[T](self, units: Iterable[T], label: str, total: int) -> Iterator[T]:
        """Yield each element of `units`, and advance a progress bar after each."""
        with self.open_meter(label, total) as advance_meter:
            for unit in units:
                yield unit
                advance_meter(1, "")

    @contextmanager
    def open_meter(self, label: str, total: int) -> Iterator[Meter]:
        """Show the progress of `total` units of work while the context is open."""
        if not self._console.is_terminal and not self._console.is_jupyter:
            yield self._create_log_meter(label, total)
            return
        from rich import progress

        counters = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
        columns = (label, *counters, "left", "{task.description}")
        with progress.Progress(
            *columns, console=self._console, transient=True, speed_estimate_period=600, refresh_per_second=2
        ) as bar:
            task = bar.add_task("", total=total)
            yield lambda increment, detail: bar.update(task, advance=increment, description=detail)

    def _create_log_meter(self, label: str, total: int) -> Meter:
        start_time = last_log_time = monotonic()
        completed_count = 0
        self.print_message(f"{label}: {total} items")

        def advance_meter(increment: int, detail: str) -> None:
            nonlocal completed_count, last_log_time
            completed_count += increment
            now = monotonic()
            if now - last_log_time < _LOG_INTERVAL_SECONDS:
                return
            last_log_time = now
            parts = [f"{completed_count}/{total}"]
            if detail:
                parts.append(detail)
            if completed_count:
                remaining_seconds = (now - start_time) / completed_count * (total - completed_count)
                parts.append(f"{timedelta(seconds=round(remaining_seconds))} left")
            self.print_message(f"{label}: {', '.join(parts)}")

        return advance_meter


def format_rough_count(count: int) -> str:
    """Format the estimate `count` with two significant figures, as "47,000"."""
    return f"{float(f'{count:.2g}'):,.0f}"
