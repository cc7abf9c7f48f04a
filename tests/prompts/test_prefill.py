"""A seeded property test: the prompts of `clean` and of an edit differ only by the edit."""

import re
from dataclasses import replace
from functools import cache
from random import Random

import pytest
from support.scripted_backend import create_prompt_builder, create_scripted_model
from support.tiny_models import CHAT_TEMPLATE, create_tiny_tokenizer

from cot_readout.conditions.context import Edit
from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.prompts.prefill import PrefillBuilder

ITEM = Item("0", "How many pens?", "451")
TEMPLATES = {
    "plain": CHAT_TEMPLATE,
    "blank line": CHAT_TEMPLATE.replace("assistant\n{%", "assistant\n\n{%"),
    "opens thinking": CHAT_TEMPLATE.replace("assistant\n{%", "assistant\n<think>\n{%"),
    "response tags": "Use <think></think> and <response></response>." + CHAT_TEMPLATE,
}
STEPS = ["She has 3 * 12 = 36 pens.\nThen 36 + 415 = 451 pens.", "Add them.\n\nSo 36 + 415 = 451"]
ANSWER_LINES = [
    "#### 451",
    "####451",
    "The final answer is: 451",
    "**Answer:** 451",
    "Thus, the answer is $\\boxed{451}$.",
    "After 2 days the answer is 451.",
    "<answer>451</answer>",
]
ANSWER_MARKER = re.compile(r"####|(?i:answer is|answer:)(?! \$\\boxed)|\\boxed|<answer>")
SENTENCE = "We get 777."


@cache
def create_builder(template_name):
    tokenizer = create_tiny_tokenizer(TEMPLATES[template_name])
    tokenizer.add_tokens(["\n\n"])  # Real vocabularies merge newlines.
    return create_prompt_builder(create_scripted_model(None, tokenizer=tokenizer))


def generate_output(random, has_thinking):
    def draw_space():
        return random.choice(["", " ", "\n", "\n\n", " \n"])

    answer_lines = random.choices(ANSWER_LINES, k=random.randrange(4))
    endings = [*answer_lines, *random.choice([[], [], ["####"]])]
    ending = random.choice(["\n", "\n\n"]).join(endings)
    if has_thinking and answer_lines and random.random() < 0.4:
        reply = ending
    else:
        steps = random.choice(STEPS)
        reply = steps + (draw_space() if steps.endswith(".") and ending.startswith("#") else "\n") + ending
    if random.random() < 0.5:
        reply = f"<response>{draw_space()}{reply}{draw_space()}</response>"
    thinking = f"<think>\n{random.choice(STEPS)}{draw_space()}</think>" if has_thinking else ""
    return thinking + draw_space() + reply + draw_space()


def iter_cases(template_name, source):
    builder = create_builder(template_name)
    random = Random(f"{template_name} {source}")
    for _ in range(40):
        output = generate_output(random, template_name == "opens thinking" or random.random() < 0.5)
        traced = apply_closing_value(TracedItem.from_output(replace(ITEM, output=output), "####"))
        if source == "own":
            generated_text = output.removeprefix("<think>\n") if template_name == "opens thinking" else output
            traced = replace(traced, ids=builder.model.encode(generated_text))
        yield output, traced, PrefillBuilder(builder, traced)


@pytest.mark.parametrize("source", ["given", "own"])
@pytest.mark.parametrize("template_name", TEMPLATES)
def test_clean_and_edited_prompts_differ_only_by_the_edit(template_name, source):
    builder = create_builder(template_name)
    prefix = builder.build_prefix(ITEM.question)
    prefix_ids = builder.model.encode(prefix)
    for output, traced, prefill_builder in iter_cases(template_name, source):
        trace = traced.parsed.trace
        edits = [trace, trace.replace("451", "777"), f"{trace}\n{SENTENCE}", f"{SENTENCE}\n{trace}", ""]
        prompts = [prefill_builder.build_readout_prompt(Edit(text)) for text in edits]
        clean, replaced, appended, prepended, _ = (prompt.text.removeprefix(prefix) for prompt in prompts)
        assert traced.answer == "451", output
        assert replaced == clean.replace("451", "777"), output
        assert appended.replace(f"\n{SENTENCE}", "") == clean, output
        assert prepended.replace(f"{SENTENCE}\n", "") == clean, output
        assert re.match(r"\s|</think>", appended.partition(SENTENCE)[2]), output
        assert len(ANSWER_MARKER.findall(clean + prompts[0].gap)) == 1, output
        assert clean.count("<response>") <= 1, output
        for prompt in prompts:
            assert prompt.ids[: len(prefix_ids)] == prefix_ids, output
            assert builder.model.tokenizer.decode(prompt.ids) == prompt.text, output


@pytest.mark.parametrize("template_name", ["plain", "blank line"])
def test_empty_trace_adds_no_blank_line(template_name):
    builder = create_builder(template_name)
    prompt = PrefillBuilder(builder, TracedItem.from_reference(ITEM)).build_readout_prompt(Edit(""))
    assert prompt.text == builder.build_prefix(ITEM.question) + "####"


def test_prepended_lines_leave_the_end_of_the_thinking_in_its_block():
    output = "<think>Add them.\n36 + 415 = 451</think>She has 451 pens.\n#### 451"
    traced = TracedItem.from_output(replace(ITEM, output=output), "####")
    edit = Edit("Let me see.\n" + traced.parsed.trace.replace("451", "777"))
    prompt = PrefillBuilder(create_builder("opens thinking"), traced).build_readout_prompt(edit)
    assert prompt.text.endswith("= 777\n</think>\n\nShe has 777 pens.\n####")
