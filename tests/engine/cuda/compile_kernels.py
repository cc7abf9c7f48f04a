"""Compiles the kernels for real GPUs, and prints each one's shared memory. It must run outside Triton's interpreter."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from cot_readout.engine.attention_scores import ScoreParameters
from cot_readout.engine.cuda.attention_kernel import attention_kernel, choose_kernel_options
from cot_readout.engine.cuda.sampling_kernel import KERNEL_OPTIONS, sampling_kernel


def compile_kernel(kernel, types, options, capability):
    constants = {name: value for name, value in options.items() if name in kernel.arg_names}
    launch_options = {name: value for name, value in options.items() if name not in constants}
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    # At run time the pointers are aligned, which lets Triton pipeline the loads through shared memory.
    alignments = {(index,): [["tt.divisibility", 16]] for index, name in enumerate(types) if name.startswith("*")}
    source = ASTSource(kernel, signature, constants, alignments)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), launch_options)
    print(capability, kernel.__name__, compiled.metadata.shared)


def compile_attention(capability, group_size, head_dim, tile_token_count, window, parameters):
    query = torch.empty(1, group_size, head_dim, dtype=torch.bfloat16)
    options = choose_kernel_options(query, query[:, :1], tile_token_count, window, parameters)
    compile_kernel(attention_kernel, ["*bf16"] * 5 + ["*i32"] * 2 + ["i32", "i32", "fp32"], options, capability)


for capability in (80, 86, 90):
    compile_attention(capability, 6, 128, 2, None, ScoreParameters(1, None, None))
    compile_attention(capability, 2, 256, 32, 4096, ScoreParameters(1, 50.0, torch.empty(2)))
    sampling_types = ["*bf16"] + ["*i64"] * 3 + ["*fp32"] * 3 + ["*i64"]
    compile_kernel(sampling_kernel, sampling_types, {"VOCABULARY_SIZE": 151936, **KERNEL_OPTIONS}, capability)
