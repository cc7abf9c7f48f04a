import pytest
import torch
from support.tiny_models import create_tiny_model

from cot_readout.engine import tiled_attention
from cot_readout.engine.parity_check import ParityCheck


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parity_check_detects_missing_softcap(dtype, monkeypatch):
    check = ParityCheck(create_tiny_model("gemma2").to(dtype))
    assert check.find_mismatch() is None
    monkeypatch.setattr(tiled_attention, "apply_softcap", lambda scores, softcap: scores)
    assert "logits differ" in check.find_mismatch()
