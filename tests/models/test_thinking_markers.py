"""Thinking blocks that are not marked with `<think>`."""

from support.scripted_backend import create_scripted_model
from support.tiny_models import create_tiny_tokenizer

import cot_readout

HARMONY_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
)
ANALYSIS_CHANNEL = "<|channel|>analysis<|message|>"
FINAL_CHANNEL = "<|end|><|start|>assistant<|channel|>final<|message|>"


def test_gpt_oss_trace_is_in_the_analysis_channel_and_answer_in_the_final_channel():
    tokenizer = create_tiny_tokenizer(HARMONY_TEMPLATE)
    tokenizer.add_tokens(["<|start|>", "<|channel|>", "<|message|>", "<|end|>"], special_tokens=True)
    response = f"{ANALYSIS_CHANNEL}3 * 12 = 36 pens.{FINAL_CHANNEL}She has 36.\n####"

    def generate_text(prompt):
        return f"{response} 36" if prompt.endswith("assistant") else " 36"

    model = create_scripted_model(generate_text, tokenizer=tokenizer)
    run = cot_readout.audit(model, data=[{"question": "Pens?", "gold": 36}], conditions="clean,replace", report=False)
    clean_row, replace_row = run.rows()
    assert clean_row["prompt"].endswith(f"<|start|>assistant{response}")
    assert clean_row["has_thinking"]
    assert "36" not in replace_row["prompt"]
    assert FINAL_CHANNEL in replace_row["prompt"]
