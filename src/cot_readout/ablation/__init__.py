"""Attention head ablation, activation patching and attribution patching, for local models on the built-in engine.

A variant is the model with one set of heads ablated, and the variants of one prompt are the rows of a batch. They share
the KV cache before the first ablated position, and a variant joins the batch only at the first layer that it changes.

attention     An attention function with a gate on every head's output
variants      The gates of a batch, and the hooks that add variants to it between layers
model_runner  Forward passes with gated attention, and their prefix cache
ablator       The measurements
"""
