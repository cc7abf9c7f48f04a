"""Selection of the model provider. Every provider's `describe` is replaced by a stub, so nothing is loaded."""

from dataclasses import replace
from pathlib import Path

import pytest

from cot_readout import ReadoutError
from cot_readout.backends import registry
from cot_readout.backends.base import ModelSpec
from cot_readout.backends.registry import ModelProvider, resolve_model
from cot_readout.config import LOADED_MODEL, LOCAL_CHECKPOINT, SERVED_MODEL, ModelConfig

SERVER_URL = "unused"  # The stub providers never connect to it.
MODEL_OBJECT = object()


def build_spec(name):
    return ModelSpec(name, identity={}, tokenizer=None, context_length=None, backend_factory=None)


def stub_provider(provider):
    return replace(provider, describe=lambda config: build_spec(provider.source))


@pytest.fixture(autouse=True)
def stub_providers(monkeypatch):
    monkeypatch.setattr(registry, "PROVIDERS", tuple(map(stub_provider, registry.PROVIDERS)))


@pytest.mark.parametrize(
    ("options", "expected_source"),
    [
        ({"model": "owner/model"}, LOCAL_CHECKPOINT),
        ({"model": Path("checkpoint")}, LOCAL_CHECKPOINT),
        ({"model": "owner/model", "server": SERVER_URL}, SERVED_MODEL),
        ({"model": Path("checkpoint"), "server": SERVER_URL}, SERVED_MODEL),
        ({"model": MODEL_OBJECT}, LOADED_MODEL),
    ],
)
def test_options_select_the_provider(options, expected_source):
    assert resolve_model(ModelConfig(**options)).name == expected_source


def test_custom_model_spec_is_returned_unchanged():
    spec = build_spec("custom")
    assert resolve_model(ModelConfig(model=spec)) is spec


@pytest.mark.parametrize(
    ("options", "expected_option"),
    [
        ({"model": MODEL_OBJECT, "server": SERVER_URL}, "server"),
        ({"server": SERVER_URL, "workers": 2}, "workers"),
        ({"served_model": "other"}, "served.model"),
    ],
)
def test_option_that_does_not_apply_to_the_provider_is_rejected(options, expected_option):
    with pytest.raises(ReadoutError, match=f"{expected_option}` does not apply"):
        resolve_model(ModelConfig(**options))


@pytest.mark.parametrize(("model", "expected_name"), [("new:model", "new"), ("owner/model", LOCAL_CHECKPOINT)])
def test_first_provider_that_accepts_the_options_is_used(monkeypatch, model, expected_name):
    provider = ModelProvider("new", lambda config: config.model.startswith("new:"), lambda config: build_spec("new"))
    monkeypatch.setattr(registry, "PROVIDERS", (provider, *registry.PROVIDERS))
    assert resolve_model(ModelConfig(model=model)).name == expected_name
