"""The registry of model sources (in-memory, chat API, server, checkpoint). To add one, add an entry to `PROVIDERS`.

Each provider imports its module on first use, so that invalid input is reported before torch loads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import cast

from cot_readout.backends.base import ModelSpec
from cot_readout.config import LOADED_MODEL, LOCAL_CHECKPOINT, SERVED_MODEL, ModelConfig, TextConfig


@dataclass(frozen=True)
class ModelProvider:
    """One source of models, such as a local checkpoint or a server, with the function that builds its `ModelSpec`.

    Attributes:
        source: The name that error messages and `Option.not_with` use for the provider.
        accepts: Returns whether a configuration specifies its model in this way.
        describe: Returns the model's specification, without loading weights.
    """

    source: str
    accepts: Callable[[ModelConfig], bool]
    describe: Callable[[ModelConfig], ModelSpec]


def _describe_loaded_model(config: ModelConfig) -> ModelSpec:
    from cot_readout.backends.loaded_model import describe_loaded_model

    return describe_loaded_model(config.model, config.tokenizer, config.backend)


def _describe_served_model(config: ModelConfig) -> ModelSpec:
    from cot_readout.backends.completions_server.preflight import describe_served_model

    return describe_served_model(str(config.model), config)


def _describe_chat_model(config: ModelConfig) -> ModelSpec:
    from cot_readout.backends.chat_api.preflight import describe_chat_model

    return describe_chat_model(str(config.model), cast(TextConfig, config))


def _describe_checkpoint(config: ModelConfig) -> ModelSpec:
    from cot_readout.backends.local_checkpoint import describe_checkpoint

    return describe_checkpoint(str(config.model), config)


# The order matters: a model is loaded by the first provider whose `accepts` returns True for the options.
PROVIDERS = (
    ModelProvider(LOADED_MODEL, lambda config: not isinstance(config.model, str | PathLike), _describe_loaded_model),
    ModelProvider(
        SERVED_MODEL, lambda config: isinstance(config, TextConfig) and config.uses_chat_api, _describe_chat_model
    ),
    ModelProvider(SERVED_MODEL, lambda config: config.server is not None, _describe_served_model),
    ModelProvider(LOCAL_CHECKPOINT, lambda _: True, _describe_checkpoint),
)


def resolve_model(config: ModelConfig) -> ModelSpec:
    """Return the `ModelSpec` of `config.model`, without loading weights. A `ModelSpec` is returned unchanged.

    Raises:
        ReadoutError: An option does not apply to the model's provider, or the provider cannot find the model.
    """
    if isinstance(config.model, ModelSpec):
        return config.model
    provider = next(provider for provider in PROVIDERS if provider.accepts(config))
    config.validate_model_source(provider.source)
    return provider.describe(config)
