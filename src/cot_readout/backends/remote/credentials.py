"""Parses `--server` and the API key. Credentials go to that server only, and are redacted from messages."""

import os
import re
from base64 import b64encode
from contextlib import suppress

import httpx

from cot_readout.errors import ReadoutError

_MIN_DISTINCTIVE_KEY_LENGTH = 16  # A shorter key, such as "ollama" or "1234", can occur in a model's text by chance.


class ServerAddress:
    """A server's URL with its credentials.

    Args:
        address: The value of `--server`. It may contain credentials and a query string.
        api_key_variable: The name of the environment variable that holds the API key.

    Attributes:
        url: The base URL, without credentials or a query string, so it is safe to show.
        headers: The HTTP headers that authorize a request.

    Raises:
        ReadoutError: `address` or the API key is malformed.
    """

    def __init__(self, address: str, api_key_variable: str) -> None:
        url = _parse_url(address)
        self._api_key = api_key = _read_api_key(api_key_variable)
        base_path = url.path.rstrip("/").removesuffix("/completions").removesuffix("/chat") or "/v1"
        self._base_url = httpx.URL(scheme=url.scheme, host=url.host, port=url.port, path=f"{base_path}/")
        self._query = url.params
        self._route_urls: dict[str, httpx.URL] = {}
        self.url = str(self._base_url).rstrip("/")

        basic_credentials = b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else ""
        self.headers: dict[str, str] = {}
        if api_key:
            self.headers["Authorization"] = f"Bearer {api_key}"
        elif basic_credentials:
            self.headers["Authorization"] = f"Basic {basic_credentials}"

        url_secrets = [url.userinfo.decode(), url.password or url.username, *url.params.values()]
        # The longest secret is redacted first, because it may contain a shorter one.
        secrets = sorted(filter(None, [api_key, basic_credentials, *url_secrets]), key=len, reverse=True)
        self._secret_patterns = [_compile_secret_pattern(secret) for secret in secrets]

    def get_route_url(self, route: str) -> httpx.URL:
        """Return the URL of `route`, a path relative to the base URL, with the query string of `--server`."""
        if route not in self._route_urls:
            self._route_urls[route] = self._base_url.join(route).copy_with(params=self._query or None)
        return self._route_urls[route]

    def redact_secrets(self, text: str) -> str:
        """Replace the API key and URL credentials in `text` with `***`. A server may echo them in a response."""
        for pattern in self._secret_patterns:
            text = pattern.sub("***", text)
        return text

    def contains_api_key(self, text: str) -> bool:
        """Return whether `text` has the API key, which no model can know."""
        return len(self._api_key) >= _MIN_DISTINCTIVE_KEY_LENGTH and self._api_key in text


def _parse_url(address: str) -> httpx.URL:
    url = httpx.URL()
    with suppress(httpx.InvalidURL):
        url = httpx.URL(address)
    # An "@" in the URL's path or fragment means that a password with an unescaped "/" or "#" was misparsed.
    if url.scheme not in ("http", "https") or not url.host or "@" in url.path + url.fragment:
        # The error message omits the server URL, which may contain a password.
        raise ReadoutError("`--server` must be a URL such as http://127.0.0.1:8000/v1, with any password %-encoded.")
    return url


def _read_api_key(variable: str) -> str:
    api_key = os.environ.get(variable, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise ReadoutError(f"{variable} contains a character that is not printable ASCII. Set it again.")
    return api_key


def _compile_secret_pattern(secret: str) -> re.Pattern[str]:
    """Return a pattern that matches `secret` with any of its characters escaped for JSON, a URL or HTML."""
    patterns = []
    for character in secret:
        code = ord(character)
        # Match each escaped form: for "/", these are \/, \u002f, %2F, &#x2f; and &#47;. Nested JSON adds backslashes.
        literal = rf"\\{{0,8}}{re.escape(character)}"
        escaped = rf"\\{{1,8}}u{code:04x}|%{code:02x}|&#x{code:x};|&#{code};"
        patterns.append(f"(?:{literal}|(?i:{escaped}))")
    return re.compile("".join(patterns))
