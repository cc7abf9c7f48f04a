import pytest
import torch

from cot_readout import ReadoutError
from cot_readout.models.devices import choose_device, get_usable_devices, has_kernels


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        ((8, 9), ["sm_75", "sm_86", "sm_90"], True),
        ((8, 0), ["sm_75", "sm_86", "sm_90"], False),
        ((7, 0), ["sm_75", "compute_75"], False),
        ((12, 0), ["sm_90", "sm_100"], False),
        ((12, 1), ["sm_120"], True),
        ((12, 0), ["sm_90", "compute_90"], True),
    ],
)
def test_has_kernels_follows_cuda_compatibility_rules(capability, architectures, expected):
    assert has_kernels(capability, architectures) == expected


@pytest.mark.parametrize(("capabilities", "expected"), [([(6, 1), (8, 6)], "cuda:1"), ([(6, 1)], "cpu")])
def test_gpu_without_kernels_is_not_chosen(capabilities, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])
    assert get_usable_devices(None) == [torch.device(expected)]
    with pytest.raises(ReadoutError, match=r"no device 'cuda:0' that torch .* can run on"):
        choose_device("cuda:0")
