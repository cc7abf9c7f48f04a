"""The inference engine. An audit has many near-copies of one prompt, so each shared prefix token is computed once.

engine               The loop: schedule a batch, start it, process its outputs.
scheduler            Continuous batching: selects the `chunk` of each sequence for the next batch (integers only).
prefix_tree          The prefix cache: maps tokens to KV cache slots (integers only).
ngram_proposer       Draft tokens for speculative decoding (integers only).
scheduler_config     Batch and cache limits for a model and its free memory.
model_runner         Runs a batch on any device. A faster path for one device type is a subclass.
kv_cache             The keys and values in each slot.
attention_interface  The attention function that `transformers` calls.
tiled_attention      Attention with torch's kernels, in the tiles that `attention_tiles` plans.
recurrent            Mamba and linear-attention layers on the prefix tree.
fusion               Decoder layers that `torch.compile` has fused, for long runs.
batch_sampler        Selects a batch's tokens on the device. `sampler` selects one, and `random_draws` defines sampling.
parity_check         Compares the engine's logits with those of plain `transformers` when a model loads.
cpu/                 The CPU's model runner, attention kernels, packed linear layers and mixed precision.
cuda/                The GPU's model runner, Triton kernels and CUDA graphs.
"""
