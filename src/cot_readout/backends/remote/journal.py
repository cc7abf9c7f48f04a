"""Saves each response as it arrives. The store saves only whole items, each of which takes many requests."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

from pydantic import BaseModel, ValidationError

from cot_readout.errors import ReadoutError
from cot_readout.generation import Usage
from cot_readout.hashing import compute_digest


class ServerResponse(BaseModel, frozen=True, defer_build=True):
    """The fields of a server's response that a backend uses.

    Attributes:
        text: The generated text, without `reasoning`.
        finished: False if the token limit ended the text.
        usage: The token counts that the server reported.
        reasoning: The text of a chat message's reasoning field, unless that is a summary.
        has_reasoning: Whether the model reasoned before `text`, even if the service hides or summarizes that.
        is_refused: Whether a content filter blocked the request or the response.
        model: The name of the model that responded.
        provider: The provider to which OpenRouter routed the request.
        top_tokens: The texts of the most probable first tokens, in descending order, if they were requested.
        prompt_logprobs: The log-probability of each token, if the request had `echo`.
    """

    text: str = ""
    finished: bool = True
    usage: Usage = Usage(requests=1)
    reasoning: str = ""
    has_reasoning: bool = False
    is_refused: bool = False
    model: str = ""
    provider: str = ""
    top_tokens: tuple[str, ...] = ()
    prompt_logprobs: tuple[float | None, ...] = ()


class _Entry(BaseModel, defer_build=True):
    key: str
    response: ServerResponse


class ResponseJournal:
    """An append-only JSON Lines file of responses, keyed by a hash of their requests. Opening it reads the file.

    Args:
        path: The file, which is created by the first `add_response`.
        model_identity: A JSON value that identifies the model. Responses of another model are not returned.

    Attributes:
        usage: The total usage of the responses in the file.
    """

    def __init__(self, path: Path, model_identity: object) -> None:
        self.usage = Usage()
        self._path = path
        self._model_digest = compute_digest(model_identity, sort_keys=True)
        self._earlier_responses: dict[str, ServerResponse] = {}
        with suppress(FileNotFoundError), path.open("rb") as file:
            for line in file:
                with suppress(ValidationError):  # A crash can truncate a line. Its request is sent again.
                    entry = _Entry.model_validate_json(line)
                    self._earlier_responses[entry.key] = entry.response
                    self.usage += entry.response.usage

    def compute_key(self, request: object) -> str:
        """Return the key of `request`, a JSON value."""
        return compute_digest([self._model_digest, request])

    def get_response(self, key: str) -> ServerResponse | None:
        """Return the response that an earlier command received for `key`, or None."""
        return self._earlier_responses.get(key)

    def add_response(self, key: str, response: ServerResponse) -> None:
        """Append `response` to the file. Once this returns, killing the process does not lose it."""
        line = _Entry(key=key, response=response).model_dump_json(exclude_defaults=True)
        try:
            with self._path.open("ab") as file:
                file.write(f"\n{line}".encode())  # The newline comes first, in case the last line is truncated.
        except OSError as error:
            raise ReadoutError(f"Can't write to {self._path}: {error.strerror}. Saved results are intact.") from None
        self.usage += response.usage

    def delete(self) -> None:
        """Delete the file, once all its responses are in the run's store."""
        self._path.unlink(missing_ok=True)
        self.usage = Usage()


@runtime_checkable
class JournalingBackend(Protocol):
    """A backend that can save and replay its server's responses."""

    def use_journal(self, journal: ResponseJournal) -> AbstractContextManager[None]:
        """Return a context in which every response is taken from `journal`, or else requested and added to it."""
