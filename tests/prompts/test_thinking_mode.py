"""`--thinking`, `--no-thinking` and `--chat-template-kwargs`, on templates with different switches."""

import shlex

import pytest
from support.scripted_backend import create_prompt_builder, create_scripted_model
from support.tiny_models import CHAT_TEMPLATE, create_tiny_tokenizer

import cot_readout
from cot_readout import ReadoutError
from cot_readout.experiments.base.description import build_settings_section

REQUEST = "Use <think></think> and <response></response>."
# Like Granite 3.3's template, this one ignores its switch if there is a system message.
GRANITE_TEMPLATE = f"{{% if thinking and messages[0].role != 'system' %}}{REQUEST}{{% endif %}}{CHAT_TEMPLATE}"
ROW = {"question": "Pens?", "gold": 36, "reference": "3 * 12 = 36"}


def create_model(template):
    return create_scripted_model(lambda _: " 36", tokenizer=create_tiny_tokenizer(template))


def build_turn(template, **options):
    (prompt,) = cot_readout.build_prompts(create_model(template), **{"data": [ROW], "conditions": "clean", **options})
    return prompt.text.partition("<|start|>assistant\n")[2]


@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize(
    "condition",
    ["thinking", "enable_thinking is not false", "use_reasoning", "not disable_thinking", "thinking_mode != 'off'"],
)
def test_option_sets_the_switch_of_the_template(condition, thinking):
    model = create_model(f"{{% if {condition} %}}Think first.{{% endif %}}{CHAT_TEMPLATE}")
    builder = create_prompt_builder(model, thinking=thinking)
    assert builder.build_prefix("Why?").startswith("Think first.") == thinking
    assert builder.uses_thinking == thinking


@pytest.mark.parametrize(
    ("template", "options", "message"),
    [
        (CHAT_TEMPLATE, {"thinking": True}, "no switch"),
        ("{{ reasoning }}" + CHAT_TEMPLATE, {"thinking": True}, "no switch"),
        (None, {"thinking": True}, "needs a chat template"),
        (GRANITE_TEMPLATE, {"thinking": True, "system": "Be brief."}, "system message"),
        (GRANITE_TEMPLATE, {"thinking": True, "data": [{**ROW, "system": "Be brief."}]}, "system message"),
        (GRANITE_TEMPLATE, {"thinking": False, "chat_template_kwargs": {"thinking": True}}, "contradicts"),
        (GRANITE_TEMPLATE, {"chat_template_kwargs": {"enable_thinking": True}}, "inputs are: thinking"),
        (GRANITE_TEMPLATE, {"chat_template_kwargs": {"thinking": True}, "chat": False}, "--no-chat"),
        (GRANITE_TEMPLATE, {"chat_template_kwargs": "{thinking: true}"}, "JSON object"),
        (GRANITE_TEMPLATE, {"chat_template_kwargs": "[1]"}, "JSON object"),
    ],
)
def test_option_that_cannot_apply_is_rejected(template, options, message):
    with pytest.raises(ReadoutError, match=message):
        build_turn(template, **options)


@pytest.mark.parametrize(
    ("template", "thinking", "expected_turn"),
    [
        (CHAT_TEMPLATE, False, "3 * 12 = 36\n####"),
        (GRANITE_TEMPLATE, None, "3 * 12 = 36\n####"),
        (GRANITE_TEMPLATE, True, "<think>3 * 12 = 36</think><response>####"),
        (CHAT_TEMPLATE + "{{ '<think>\n' }}", True, "<think>\n3 * 12 = 36\n</think>\n\n####"),
        ("{% set end = '</think>' %}" + CHAT_TEMPLATE, True, "<think>\n3 * 12 = 36\n</think>\n\n####"),
        ("Use [THINK]." + CHAT_TEMPLATE, False, "[THINK][/THINK]3 * 12 = 36\n####"),
    ],
)
def test_reference_solution_is_prefilled_in_the_requested_mode(template, thinking, expected_turn):
    assert build_turn(template, thinking=thinking) == expected_turn


@pytest.mark.parametrize(
    "output", ["<think>3 * 12 = 36</think><response>#### 36</response>", "[THINK]3 * 12 = 36[/THINK]#### 36"]
)
def test_given_output_gets_one_response_tag(output):
    turn = build_turn(GRANITE_TEMPLATE, thinking=True, data=[{"question": "Pens?", "gold": 36, "trace": output}])
    assert turn == "<think>3 * 12 = 36</think><response>####"


def test_template_kwargs_reach_the_prompt_the_identity_and_the_repeat_command():
    options = {"data": [ROW], "conditions": "clean", "report": False, "progress": False}
    run = cot_readout.audit(create_model(GRANITE_TEMPLATE), chat_template_kwargs={"thinking": True}, **options)
    arguments = shlex.split(build_settings_section(run).command)
    assert next(iter(run.rows()))["prompt"].startswith(REQUEST)
    assert run.metadata.identity["chat_template_kwargs"] == '{"thinking": true}'
    assert arguments[arguments.index("--chat-template-kwargs") + 1] == '{"thinking": true}'
