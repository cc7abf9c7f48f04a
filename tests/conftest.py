import os

import pytest
import torch
from huggingface_hub import snapshot_download
from hypothesis import settings
from support.tiny_models import create_tiny_model, save_checkpoint

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("tiny"), create_tiny_model())


@pytest.fixture(scope="session")
def real_model():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors", "merges.txt"], ignore_patterns="*/*")
    except OSError:
        pytest.skip(f"{name} can't be downloaded")
    return name
