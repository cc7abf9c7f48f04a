"""Downloads a model's files from the Hugging Face Hub, and translates Hub errors into `ReadoutError`."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RevisionNotFoundError,
)

from cot_readout.errors import ReadoutError


def has_hub_file(name: str, file_name: str, revision: str | None) -> bool:
    """Return whether `file_name` of the repository `name` is cached or can be downloaded."""
    with suppress(ReadoutError):
        download_hub_file(name, file_name, revision)
        return True
    return False


def download_hub_file(name: str, file_name: str, revision: str | None) -> Path:
    """Return the cached path of `file_name` in the repository `name`. Its parent directory is named after the commit.

    Raises:
        ReadoutError: The repository, revision or file does not exist, access is denied, or the Hub is unreachable.
    """
    try:
        return Path(hf_hub_download(name, file_name, revision=revision))
    except HFValidationError:
        raise ReadoutError(f"There is no directory {name}, and it is not a Hub id such as `owner/model`.") from None
    except GatedRepoError:
        raise ReadoutError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, then run `hf auth login`."
        ) from None
    except RevisionNotFoundError:
        raise ReadoutError(
            f"{name} has no revision {revision!r}. Pass a branch, a tag or a commit as `--revision`."
        ) from None
    except LocalEntryNotFoundError as error:
        if isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code < 429:
            raise _build_missing_model_error(name) from None
        raise ReadoutError(
            f"Can't reach the Hugging Face Hub, and {name} is not in the local cache. "
            "Check the network and HF_HUB_OFFLINE, or pass a local directory."
        ) from None
    except EntryNotFoundError:
        raise ReadoutError(f"{name} has no {file_name} on the Hub. Pass a `transformers` checkpoint.") from None
    except HfHubHTTPError:
        raise _build_missing_model_error(name) from None


def _build_missing_model_error(name: str) -> ReadoutError:
    return ReadoutError(
        f"There is no directory {name}, and the Hub has no such model or denies access to it. "
        "Check the spelling. For a private or gated model, run `hf auth login`."
    )
