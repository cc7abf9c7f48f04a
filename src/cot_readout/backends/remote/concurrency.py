"""Adapts the number of requests in flight to a server's capacity, by measuring its throughput."""

from time import monotonic

_INITIAL_LIMIT = 8
_MAX_LIMIT = 512
_MIN_WINDOW_SIZE = 16
_MIN_THROUGHPUT_GAIN = 1.2  # A doubled limit is kept if it raises the throughput by this factor.
_HOLD_WINDOW_COUNT = 8  # The number of windows between a failed increase and the next attempt.
_MAX_OVERLOAD_FRACTION = 0.1


class ConcurrencyLimit:
    """The limit on requests in flight. It doubles while that raises the throughput, and halves on overload.

    Throughput is measured over windows of twice as many responses as the limit.

    Args:
        fixed_limit: The value of `--concurrency`. It is never exceeded, but overload still lowers the limit.

    Attributes:
        value: The current limit.
    """

    def __init__(self, fixed_limit: int | None = None) -> None:
        self.value = fixed_limit or _INITIAL_LIMIT
        self._max_value = fixed_limit or _MAX_LIMIT
        self._hold_count = 0
        self._change_time = 0.0
        self.restart_measurement()

    def restart_measurement(self) -> None:
        """Discard the measurements. Call this before a new workload, whose requests may have another duration."""
        self._trial: tuple[int, float] | None = None  # The limit and the throughput before an untested increase.
        self._start_window()

    def record_success(self) -> None:
        """Count a response, and adapt the limit if that completes a window."""
        self._success_count += 1
        if self._success_count < self._window_size:
            return
        throughput = self._success_count / max(monotonic() - self._window_start_time, 1e-9)
        if self._trial and throughput < _MIN_THROUGHPUT_GAIN * self._trial[1]:
            self.value = self._trial[0]
            self._trial = None
            self._hold_count = _HOLD_WINDOW_COUNT
        elif self._hold_count:
            self._hold_count -= 1
        else:
            self._trial = self.value, throughput
            self.value = min(2 * self.value, self._max_value)
        self._start_window()

    def record_overload(self, send_time: float) -> None:
        """Count a rate limit, timeout or refused connection of a request that was sent at monotonic `send_time`."""
        if send_time < self._change_time:
            return  # The limit was already lowered after this request was sent.
        self._overload_count += 1
        if self._overload_count > _MAX_OVERLOAD_FRACTION * self._window_size:
            self.value = max(1, self.value // 2)
            self._change_time = monotonic()
            self._hold_count = _HOLD_WINDOW_COUNT
            self.restart_measurement()

    def _start_window(self) -> None:
        self._window_size = max(_MIN_WINDOW_SIZE, 2 * self.value)
        self._window_start_time = monotonic()
        self._success_count = 0
        self._overload_count = 0
