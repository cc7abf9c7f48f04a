"""A reference implementation of head ablation: pre-hooks on the output projections of a plain transformers model."""

from contextlib import ExitStack, contextmanager
from functools import partial

import torch


@contextmanager
def hook_head_outputs(model, hook):
    """Call `hook(layer, outputs)` in every layer. It may modify `outputs`, which is [tokens, heads, head size]."""

    def call_hook(layer, module, arguments):
        outputs = arguments[0].clone()
        hook(layer, outputs[0].unflatten(-1, (model.config.num_attention_heads, -1)))
        return (outputs,)

    projections = [module for name, module in model.named_modules() if name.endswith(("o_proj", "attn.c_proj"))]
    with ExitStack() as stack, torch.inference_mode():
        for layer, projection in enumerate(projections):
            stack.enter_context(projection.register_forward_pre_hook(partial(call_hook, layer)))
        yield


def ablate_heads(model, heads, start, replacement=None, scale=0):
    """Return a context in which, from position `start` on, `heads` output `replacement`, or are scaled by `scale`."""

    def overwrite_outputs(layer, outputs):
        for head_layer, head in heads:
            if head_layer == layer:
                outputs[start:, head] = (
                    outputs[start:, head] * scale if replacement is None else replacement[layer][:, head]
                )

    return hook_head_outputs(model, overwrite_outputs)


def compute_target_logprob(model, prompt_ids, target_ids):
    """Return the log-probability that `target_ids` follow `prompt_ids`."""
    logits = model(torch.tensor([[*prompt_ids, *target_ids[:-1]]])).logits[0, -len(target_ids) :]
    return logits.log_softmax(-1)[range(len(target_ids)), list(target_ids)].sum().item()


def compute_logit_difference(model, prompt_ids, target_id, contrast_id):
    """Return the next-token logit of `target_id` minus that of `contrast_id`."""
    logits = model(torch.tensor([prompt_ids])).logits[0, -1]
    return (logits[target_id] - logits[contrast_id]).item()


def compute_head_outputs(model, ids, start):
    """Return the head outputs from position `start` on, as [layers, tokens, heads, head size]."""
    layer_outputs = []
    with hook_head_outputs(model, lambda layer, outputs: layer_outputs.append(outputs[start:].clone())):
        model(torch.tensor([ids]))
    return torch.stack(layer_outputs)
