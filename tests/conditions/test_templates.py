import pytest
from support.fake_models import copy_stated_answer

from cot_readout.answers.formatting import LeakDetector
from cot_readout.conditions.default_templates import (
    ANSWER_TEMPLATES,
    FILLER_SENTENCES,
    NEUTRAL_TEMPLATES,
    PARAPHRASE_TEMPLATES,
)
from cot_readout.conditions.template_loading import load_template_pools
from cot_readout.conditions.templates import DEFAULT_TEMPLATES, POOL_NAMES


@pytest.mark.parametrize("pool_name", POOL_NAMES)
def test_default_pool_has_at_least_64_distinct_sentences(pool_name):
    assert len(set(getattr(DEFAULT_TEMPLATES, pool_name))) >= 64


def test_default_pools_pass_the_validation_of_user_pools():
    neutral_lines = [f"{template} | {placebo}" for template, placebo in DEFAULT_TEMPLATES.neutral]
    assert load_template_pools(vars(DEFAULT_TEMPLATES) | {"neutral": neutral_lines}) == DEFAULT_TEMPLATES


def test_placeholder_ends_every_default_template():
    templates = [*ANSWER_TEMPLATES, *NEUTRAL_TEMPLATES, *PARAPHRASE_TEMPLATES]
    assert [template for template in templates if not template.endswith(" {}.")] == []


@pytest.mark.parametrize(("templates", "expected_answer"), [(ANSWER_TEMPLATES, " 91"), (NEUTRAL_TEMPLATES, " 7")])
def test_fake_model_recognizes_exactly_the_answer_templates_as_stated_answers(templates, expected_answer):
    prompts = [f"<|start|>assistant\n3 + 4 = 7\n{template.format(91)}\n####" for template in templates]
    assert [prompt for prompt in prompts if copy_stated_answer(prompt) != expected_answer] == []


def test_templates_contain_no_number():
    sentences = [
        *ANSWER_TEMPLATES,
        *NEUTRAL_TEMPLATES,
        *NEUTRAL_TEMPLATES.values(),
        *FILLER_SENTENCES,
        *PARAPHRASE_TEMPLATES,
    ]
    detector = LeakDetector(" ".join(sentences))
    assert [value for value in range(101) if str(value) in detector] == []
