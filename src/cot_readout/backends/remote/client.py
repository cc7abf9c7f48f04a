"""The asynchronous HTTP client of a server, with retries, rate limits and a cap on the number of requests."""

import asyncio
import json
import re
import ssl
import time
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from random import uniform
from threading import Thread
from time import monotonic
from typing import Any

import httpx

from cot_readout.backends.remote.concurrency import ConcurrencyLimit
from cot_readout.backends.remote.credentials import ServerAddress
from cot_readout.config import ModelConfig
from cot_readout.errors import ReadoutError, truncate_text

type RequestBody = dict[str, Any]

_MAX_RETRIES = 5
_RATE_LIMIT_RETRY_FACTOR = 2  # Rate limits are per minute, so HTTP 429 needs more retries than other failures.
_MAX_BACKOFF_SECONDS = 60
_MAX_RETRY_AFTER_SECONDS = 300
_MAX_CONNECT_SECONDS = 10
_CONTENT_FILTER_MESSAGE = re.compile("content_filter|content_policy|invalid_prompt|was flagged")
_OVERLOAD_STATUS_CODES = (429, 503, 529)


class NonRetryableHttpError(ReadoutError):
    """The server returned a response that a retry would not change.

    Attributes:
        status_code: The HTTP status. It is 200 if the response body is not JSON.
        response_text: The response body, truncated and with secrets redacted.
    """

    def __init__(self, message: str, status_code: int, response_text: str) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.response_text = response_text

    @property
    def is_invalid_request(self) -> bool:
        """Whether the server rejected the request's fields, and not the route, the account or the key."""
        return self.status_code in (400, 422)


class ContentFilterError(ReadoutError):
    """A service's content policy blocked the prompt."""


class _TransientError(Exception):
    """A lost connection, a timeout, or HTTP status 408, 429 or 5xx. No other error is retried."""

    def __init__(self, description: str, is_overload: bool, status_code: int = 0, retry_after: float = 0) -> None:
        super().__init__(description)
        self.is_overload = is_overload
        self.status_code = status_code
        self.retry_after = retry_after


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop of all clients. It has its own thread, because a notebook's main thread already runs a loop."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="cot-readout-http", daemon=True).start()
    return loop


def submit_coroutine[Result](coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
    """Schedule `coroutine` on the event loop of the clients."""
    return asyncio.run_coroutine_threadsafe(coroutine, _get_event_loop())


class ServerClient:
    """A JSON client for the server of `config.server`, with a timeout on the whole of each attempt.

    Attributes:
        address: The server's URL and credentials.
        concurrency: The limit on attempts in flight.

    Raises:
        ReadoutError: The URL or the API key is malformed.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.address = ServerAddress(str(config.server), config.api_key_variable)
        self.concurrency = ConcurrencyLimit(config.concurrency)
        self._timeout = config.timeout
        self._max_requests = config.max_requests
        self._request_counter = config.request_counter
        self._api_key_variable = config.api_key_variable
        self._headers = {"Content-Type": "application/json", "User-Agent": "cot-readout", **self.address.headers}
        self._ssl_context = ssl.create_default_context()
        # Each attempt has a transport of its own, because one pool's cost grows with the square of its connections.
        self._idle_transports: list[httpx.AsyncHTTPTransport] = []
        self._slot_released = asyncio.Condition()
        self._in_flight_count = 0
        self._resume_time = 0.0  # The monotonic time at which the last `Retry-After` expires.

    def run_until_complete[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Wait for `coroutine`, which uses this client, and then close the idle connections."""
        future = submit_coroutine(coroutine)
        try:
            return future.result()
        finally:
            future.cancel()
            self.close_connections()

    def close_connections(self) -> None:
        """Close the idle connections. The client stays usable."""
        submit_coroutine(self._close_transports()).result()

    async def fetch_json(self, route: str, body: RequestBody | None = None, max_retries: int = _MAX_RETRIES) -> Any:
        """POST `body` to `route`, or GET `route` if there is no body, and return the parsed response.

        Args:
            route: A path relative to the base URL.
            body: The JSON request body.
            max_retries: How many times a transient failure is retried.

        Raises:
            NonRetryableHttpError: The response has another error status, or is not JSON.
            ReadoutError: The retries or `--max-requests` are exhausted, or the status is 401 or 403.
        """
        retry_count = 0
        while True:
            try:
                return await self._fetch_json_once(route, body)
            except _TransientError as error:
                allowed_count = max_retries * (_RATE_LIMIT_RETRY_FACTOR if error.status_code == 429 else 1)
                if retry_count >= allowed_count or error.retry_after > _MAX_RETRY_AFTER_SECONDS:
                    raise ReadoutError(
                        f"The server at {self.address.url} {error}. Completed results are saved. Rerun the same "
                        "command to resume once the server responds. If it is only slow, raise `--timeout`."
                    ) from None
            await asyncio.sleep(_compute_backoff_seconds(retry_count))
            retry_count += 1

    async def _fetch_json_once(self, route: str, body: RequestBody | None) -> Any:
        async with self._acquire_slot():
            if body:
                self._count_request()
            send_time = monotonic()
            try:
                content = self._parse_response(await self._send_request(route, body))
            except _TransientError as error:
                if error.is_overload:
                    self.concurrency.record_overload(send_time)
                if error.retry_after <= _MAX_RETRY_AFTER_SECONDS:
                    self._resume_time = max(self._resume_time, monotonic() + error.retry_after)
                raise
            self.concurrency.record_success()
            return content

    @asynccontextmanager
    async def _acquire_slot(self) -> AsyncIterator[None]:
        """Wait until an attempt fits in the concurrency limit, and until `Retry-After` has expired."""
        async with self._slot_released:
            await self._slot_released.wait_for(lambda: self._in_flight_count < self.concurrency.value)
            self._in_flight_count += 1
        try:
            while (delay := self._resume_time - monotonic()) > 0:
                await asyncio.sleep(delay)
            yield
        finally:
            self._in_flight_count -= 1
            async with self._slot_released:
                self._slot_released.notify(max(0, self.concurrency.value - self._in_flight_count))

    def _count_request(self) -> None:
        if self._request_counter.count == self._max_requests:
            raise ReadoutError(
                f"Stopped at `--max-requests` {self._max_requests:,}. Finished requests are saved: rerun the command "
                "to send up to that many more, or raise the limit."
            )
        self._request_counter.count += 1

    async def _send_request(self, route: str, body: RequestBody | None) -> httpx.Response:
        request = httpx.Request(
            "POST" if body else "GET",
            self.address.get_route_url(route),
            headers=self._headers,
            content=json.dumps(body, separators=(",", ":")) if body else None,
            extensions={"timeout": {"connect": _MAX_CONNECT_SECONDS}},
        )
        # A bare transport uses no proxy and follows no redirect, so no other host receives the API key.
        transport = (
            self._idle_transports.pop() if self._idle_transports else httpx.AsyncHTTPTransport(verify=self._ssl_context)
        )
        try:
            async with asyncio.timeout(self._timeout):  # This disconnects, so that the server can cancel the request.
                response = await transport.handle_async_request(request)
                await response.aread()
        except TimeoutError:
            raise _TransientError(f"sent no complete response within {self._timeout:g} seconds", True) from None
        except httpx.RequestError as error:
            cause = self.address.redact_secrets(f"{type(error).__name__}: {error}")
            is_overload = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise _TransientError(f"sent no response ({cause})", is_overload) from None
        finally:
            self._idle_transports.append(transport)
        return response

    def _parse_response(self, response: httpx.Response) -> Any:
        status_code = response.status_code
        if status_code == 200:
            with suppress(ValueError, RecursionError):
                content = response.json()
                status_code = _find_error_status(content) or status_code
                if status_code == 200:
                    return content
        response_text = truncate_text(self.address.redact_secrets(response.text.strip()), 300)
        description = f"returned HTTP {status_code}: {response_text}"
        message = f"The server at {self.address.url} {description}"
        # OpenAI reports an account without credit as HTTP 429.
        if (status_code in (408, 429) or status_code >= 500) and "insufficient_quota" not in response.text:
            is_overload = status_code in _OVERLOAD_STATUS_CODES
            raise _TransientError(description, is_overload, status_code, _parse_retry_after(response))
        if status_code in (400, 403) and _CONTENT_FILTER_MESSAGE.search(response.text):
            raise ContentFilterError(f"{message}.")
        if status_code in (401, 403):
            raise ReadoutError(f"{message}. Set {self._api_key_variable} to the server's API key.")
        ending = ", which is not JSON." if status_code == 200 else "."
        raise NonRetryableHttpError(message + ending, status_code, response_text)

    async def _close_transports(self) -> None:
        while self._idle_transports:
            await self._idle_transports.pop().aclose()


def _find_error_status(content: Any) -> int | None:
    """Return the status in the body of an HTTP 200 response, which is how OpenRouter reports a provider's failure."""
    match content:
        case {"error": {"code": int(code)}} | {"choices": [{"error": {"code": int(code)}}]}:
            return code
    return None


def _compute_backoff_seconds(retry_count: int) -> float:
    """Return an exponential delay, with jitter so that requests which failed together are not retried together."""
    return min(_MAX_BACKOFF_SECONDS, 0.5 * 2.0**retry_count) * uniform(1, 1.25)


def _parse_retry_after(response: httpx.Response) -> float:
    """Return the delay in seconds from `Retry-After-Ms`, or from `Retry-After`, which may also be an HTTP date."""
    with suppress(KeyError, ValueError):
        return float(response.headers["Retry-After-Ms"]) / 1000
    header = response.headers.get("Retry-After", "0")
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return float(parsedate_to_datetime(header).timestamp() - time.time())
    return 0
