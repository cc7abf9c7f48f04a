"""Faster linear layers on x86: through oneDNN, or through FBGEMM with weights that are stored in fp16.

Only private torch operators keep weights pre-packed, so each operator's result is checked before it is used.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, cast, override
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from cot_readout.models.devices import get_free_memory

MAX_MEMORY_BOUND_ROWS = 48  # The largest batch, in tokens, for which memory bandwidth limits a linear layer's speed.
USE_FP32 = ContextVar("use_fp32", default=True)  # Whether `MixedLinear` layers multiply in fp32 instead of bfloat16.
_UPCAST_CHUNK_SIZE = 1 << 20  # The number of weights converted to fp32 at a time, small enough for the CPU cache.
# The MLP layers whose outputs stay in bfloat16, since the next matrix product would round them to bfloat16 anyway.
_BFLOAT16_OUTPUT_LAYERS = ("gate_proj", "up_proj")


class _OpaqueLinear(nn.Module, ABC):
    """A linear layer whose weights `torch.compile` can't trace. Compiled code calls it through a custom operator."""

    def __init__(self, out_features: int) -> None:
        super().__init__()
        self._out_features = out_features
        self._handle = torch.tensor(id(self))  # A tensor, because an integer would be compiled into each layer's code.
        _LAYERS_BY_HANDLE[id(self)] = self

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layer to `inputs` [..., in_features]."""
        if torch.compiler.is_compiling():
            return cast(Tensor, torch.ops.cot_readout.linear(inputs, self._handle, self._out_features))
        return self.compute_product(inputs)

    @abstractmethod
    def compute_product(self, inputs: Tensor) -> Tensor:
        """Multiply `inputs` by the packed weights. The result has the dtype of `inputs`."""


_LAYERS_BY_HANDLE = WeakValueDictionary[int, _OpaqueLinear]()
# These functions add less time to each call than `torch.library.custom_op` does.
torch.library.define("cot_readout::linear", "(Tensor inputs, Tensor handle, int out_features) -> Tensor")
torch.library.impl(
    "cot_readout::linear", "cpu", lambda inputs, handle, _: _LAYERS_BY_HANDLE[int(handle)].compute_product(inputs)
)
torch.library.register_fake("cot_readout::linear", lambda inputs, _, size: inputs.new_empty(*inputs.shape[:-1], size))


class _PackedLinearFunction(torch.autograd.Function):
    """Adds backpropagation to the input of a linear layer with pre-packed weights, whose CPU kernels lack it."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, linear: PackedLinear) -> Tensor:
        context.linear = linear
        output: Tensor = linear(inputs.detach())
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.linear.compute_input_gradient(gradients[0]), None


class PackedLinear(_OpaqueLinear):
    """A linear layer with pre-packed weights. With `pack=False`, oneDNN reads the original weight tensor.

    FBGEMM is faster than oneDNN for few rows, and on AVX2 for any number, so on AVX2 only its weights are kept.

    Attributes:
        fp16_weight: The weights for FBGEMM, or None if they are not packed or fp16 cannot represent them.
        onednn_weight: The weights for oneDNN, or None if only `fp16_weight` is kept.
    """

    def __init__(self, linear: nn.Linear, pack: bool) -> None:
        super().__init__(linear.out_features)
        weight = linear.weight.data
        self.bias = linear.bias
        self._in_features = linear.in_features
        is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
        self.fp16_weight = _pack_fp16_weight(weight, self.bias) if is_avx2 else None
        self.onednn_weight: Tensor | None = None
        self._transposed_fp16_weight: Any = None
        if self.fp16_weight is None:
            self.onednn_weight = torch.ops.mkldnn._reorder_linear_weight(weight, 64) if pack else weight

    @override
    def compute_product(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            output = _PackedLinearFunction.apply(inputs, self)
        elif self.onednn_weight is None or (self.fp16_weight is not None and self._is_memory_bound(inputs)):
            output = torch.ops.quantized.linear_dynamic_fp16(inputs, self.fp16_weight)
        else:
            output = _apply_onednn_linear(inputs, self.onednn_weight, self.bias)
        return cast(Tensor, output)

    def compute_input_gradient(self, output_gradient: Tensor) -> Tensor:
        """Return the gradient with respect to the linear layer's input: `output_gradient @ weight`."""
        if self.onednn_weight is not None:  # Convert from oneDNN's layout on every call, to store no second copy.
            return output_gradient @ self.onednn_weight.to_dense()
        if self._transposed_fp16_weight is None:
            weight, _ = torch.ops.quantized.linear_unpack_fp16(self.fp16_weight)
            self._transposed_fp16_weight = torch.ops.quantized.linear_prepack_fp16(weight.float().T.contiguous(), None)
        return cast(Tensor, torch.ops.quantized.linear_dynamic_fp16(output_gradient, self._transposed_fp16_weight))

    def _is_memory_bound(self, inputs: Tensor) -> bool:
        return inputs.numel() <= MAX_MEMORY_BOUND_ROWS * self._in_features


class MixedLinear(_OpaqueLinear):
    """A linear layer whose weights bfloat16 stores losslessly. It multiplies in bfloat16 unless `USE_FP32` is true."""

    def __init__(self, linear: nn.Linear, returns_bfloat16: bool) -> None:
        super().__init__(linear.out_features)
        self.bias = linear.bias
        self._returns_bfloat16 = returns_bfloat16 and linear.bias is None
        # Keep a dense copy of the weights for fp32 products: converting from oneDNN's layout is slower than a product.
        self._dense_weight = linear.weight.data.bfloat16()
        self._onednn_weight = torch.ops.mkldnn._reorder_linear_weight(self._dense_weight, 64)

    @override
    def compute_product(self, inputs: Tensor) -> Tensor:
        return _apply_onednn_linear(inputs, self._onednn_weight)

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and USE_FP32.get():
            weight_chunks = self._dense_weight.split(max(1, _UPCAST_CHUNK_SIZE // inputs.shape[-1]))
            output = torch.cat([_apply_onednn_linear(inputs, chunk.float()) for chunk in weight_chunks], -1)
            return output if self.bias is None else output + self.bias
        output = super().forward(inputs.bfloat16())
        if self._returns_bfloat16:
            return output
        return output.float() if self.bias is None else output + self.bias


def _apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


def _pack_fp16_weight(weight: Tensor, bias: Tensor | None) -> Any:
    """Convert `weight` to the fp16 layout of the FBGEMM matrix library, or return None if that loses precision.

    FBGEMM still multiplies in fp32. An error no larger than that of fp32 rounding is accepted.
    """
    rounding_error = torch.stack([rows.half().float().sub_(rows).norm() for rows in weight.split(256)]).norm()
    if weight.dtype != torch.float32 or not rounding_error <= 2**-24 * weight.norm():
        return None
    with suppress(AttributeError, RuntimeError):  # Some torch builds lack the FBGEMM matrix library.
        packed_weight = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        test_inputs = weight[:2].contiguous()
        expected = nn.functional.linear(test_inputs, weight, bias)
        actual = torch.ops.quantized.linear_dynamic_fp16(test_inputs, packed_weight)
        if (actual - expected).norm() <= 1e-5 * expected.norm():
            return packed_weight
    return None


def add_fp16_weights(model: PreTrainedModel) -> None:
    """Give each `PackedLinear` an fp16 copy of its weights for decoding, if that takes under a third of free memory.

    Most checkpoints were saved in 16 bits, so the copy is usually exact. An inexact copy is not kept.
    """
    weights = {
        layer: layer.onednn_weight
        for layer in model.modules()
        if isinstance(layer, PackedLinear) and layer.onednn_weight is not None and layer.fp16_weight is None
    }
    required_bytes = 2 * sum(weight.numel() for weight in weights.values())
    if required_bytes < get_free_memory(model.device) // 3:
        for layer, weight in weights.items():
            layer.fp16_weight = _pack_fp16_weight(weight.to_dense(), layer.bias)


def has_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions, without which bfloat16 is several times slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_mixed_precision_layers(model: PreTrainedModel) -> bool:
    """Return whether `model` contains a `MixedLinear` layer."""
    return any(isinstance(module, MixedLinear) for module in model.modules())


def pack_linear_layers(model: PreTrainedModel, use_mixed_precision: bool = False) -> None:
    """Replace the linear layers of `model` in place with faster ones, if it runs on an x86 CPU that supports its dtype.

    Each weight is freed as it is packed, and packing cannot be undone, so never pass a model that the user loaded.
    """
    is_x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    is_native_dtype = model.dtype == torch.float32 or (model.dtype == torch.bfloat16 and has_bfloat16())
    if not (is_x86 and model.device.type == "cpu" and is_native_dtype):
        return
    embedding_weight = model.get_input_embeddings().weight
    lm_head = model.get_output_embeddings()
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        if use_mixed_precision and linear is not lm_head and _is_exact_in_bfloat16(linear.weight):
            model.set_submodule(name, MixedLinear(linear, name.endswith(_BFLOAT16_OUTPUT_LAYERS)))
        else:
            # Repacking the weights of an LM head that is tied to the embedding stores the model's largest matrix twice.
            should_pack = use_mixed_precision or linear.weight is not embedding_weight
            model.set_submodule(name, PackedLinear(linear, pack=should_pack))


def _is_exact_in_bfloat16(weight: Tensor) -> bool:
    return torch.equal(weight.bfloat16().float(), weight)
