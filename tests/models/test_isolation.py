"""Copying a model for inference while its `forward` methods are wrapped."""

import random
from functools import partial
from types import MethodType, SimpleNamespace

import pytest
import torch
from accelerate.hooks import ModelHook, add_hook_to_module
from accelerate.utils import convert_outputs_to_fp32
from torch import nn

from cot_readout import ReadoutError
from cot_readout.models.isolation import copy_for_inference, reject_training_mode_calls, suspend_training

INPUTS = torch.linspace(0.1, 1, 32)


def create_model():
    return nn.Sequential(nn.Sequential(nn.Linear(32, 32), nn.Dropout(0.5)))


def wrap_in_closure(module):
    forward = module.forward
    module.forward = lambda inputs: 2 * forward(inputs)


def wrap_in_method(module):
    forward = module.forward
    module.forward = MethodType(lambda self, inputs: 2 * forward(inputs), module)


def wrap_with_default_argument(module):
    module.forward = lambda inputs, forward=module.forward: 2 * forward(inputs)


def wrap_with_global_variable(module):
    module.forward = eval("lambda inputs: 2 * forwards['original'](inputs)", {"forwards": {"original": module.forward}})


def wrap_in_partial(module):
    wrap_in_closure(module)
    module.forward = partial(module.forward)


def wrap_in_accelerate_hook(module):
    wrap_in_closure(module)
    add_hook_to_module(module, ModelHook())


def wrap_around_autocast(module):
    module.forward = convert_outputs_to_fp32(torch.autocast("cpu", torch.bfloat16)(module.forward))
    wrap_in_closure(module)


def register_hook(module):
    module.register_forward_hook(lambda called_module, inputs, output: 2 * output if called_module is module else None)


@pytest.mark.parametrize("module_name", ["", "0", "0.1"])
@pytest.mark.parametrize(
    "double_output",
    [
        wrap_in_closure,
        wrap_in_method,
        wrap_with_default_argument,
        wrap_with_global_variable,
        wrap_in_partial,
        wrap_in_accelerate_hook,
        wrap_around_autocast,
        register_hook,
    ],
)
def test_copy_keeps_wrapper_and_runs_without_dropout(double_output, module_name):
    model = create_model()
    expected = 2 * model[0][0](INPUTS)
    double_output(model.get_submodule(module_name))
    assert torch.equal(copy_for_inference(model)(INPUTS), expected)
    assert all(module.training for module in model.modules())


def test_hook_of_copy_writes_to_the_original_list():
    model = create_model()
    outputs = []
    model.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    copy_for_inference(model)(INPUTS)
    assert len(outputs) == 1


def test_wrapper_that_cannot_be_rebound_is_rejected_in_training_mode():
    model = create_model()
    holder = SimpleNamespace(forward=model.forward)
    model.forward = lambda inputs: holder.forward(inputs)
    with pytest.raises(ReadoutError, match="in training mode"), reject_training_mode_calls(model):
        copy_for_inference(model)(INPUTS)
    with suspend_training(model), reject_training_mode_calls(model):
        assert torch.equal(copy_for_inference(model)(INPUTS), model[0][0](INPUTS))


def test_suspend_training_restores_modes_and_random_state():
    model = create_model()
    model[0][0].eval()
    torch_state = torch.get_rng_state()
    python_state = random.getstate()
    with suspend_training(model):
        torch.rand(1)
        random.random()
    assert [module.training for module in model.modules()] == [True, True, False, True]
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert random.getstate() == python_state
