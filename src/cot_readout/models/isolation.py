"""Runs inference on a model that is being trained, without dropout and without affecting the training."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from cot_readout.errors import ReadoutError
from cot_readout.models.rebinding import Rebinder


def copy_for_inference[Model: nn.Module](model: Model) -> Model:
    """Return an eval-mode copy of `model` that shares its weight tensors.

    Hooks and wrappers of `forward` apply to the copy too, except for accelerate's mixed-precision wrapper.
    """
    memo: dict[int, Any] = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    model_copy = copy.deepcopy(model, memo)
    rebinder = Rebinder({id(module): memo[id(module)] for module in model.modules() if id(module) in memo})
    for module in model_copy.modules():
        vars(module).update({name: rebinder.rebind_value(value) for name, value in vars(module).items()})
    return model_copy.eval()


@contextmanager
def reject_training_mode_calls(model: nn.Module) -> Iterator[None]:
    """Raise `ReadoutError` if the block calls a module of `model` that is in training mode."""
    names_by_id = {id(module): name for name, module in model.named_modules() if module.training}

    def check_call(module: nn.Module, inputs: object) -> None:
        if id(module) in names_by_id:
            raise ReadoutError(
                f"A hook or a wrapper of `forward` runs {names_by_id[id(module)] or 'the model'} in training mode, "
                "where dropout changes the answers. Call `model.eval()` before the audit."
            )

    with register_module_forward_pre_hook(check_call):
        yield


@contextmanager
def suspend_training(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode for the block, then restore each module's mode and the global random generators."""
    training_modules = [module for module in model.modules() if module.training]
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    gpu_devices = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    # Set the attribute directly, because some modules override `train()` to merge or unmerge their weights.
    for module in training_modules:
        module.training = False
    try:
        with torch.random.fork_rng(devices=list(gpu_devices), device_type="cuda"):
            yield
    finally:
        for module in training_modules:
            module.training = True
        random.setstate(python_state)
        np.random.set_state(numpy_state)
