"""Tiny transformers whose answering mechanism is determined by their training data.

A shared base model learns to write the steps of a sum. Each model is then fine-tuned on one rule for the final answer.
The training data is generated here, independently of the package's edits; only the sentence templates are shared.

Only the tests that `make calibrate` enables train a model. Checkpoints are cached under a hash of this file and of
the templates.
"""

from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from cot_readout.conditions.default_templates import ANSWER_TEMPLATES, NEUTRAL_TEMPLATES

RUN_OPTIONS = {"instruction": "", "progress": False, "report": False, "device": "cpu", "dtype": "float32"}

_SENTENCES = (*ANSWER_TEMPLATES, *NEUTRAL_TEMPLATES, *NEUTRAL_TEMPLATES.values())
_SOURCE_HASH = sha256(Path(__file__).read_bytes() + repr(_SENTENCES).encode()).hexdigest()[:8]
_CACHE_DIRECTORY = Path(__file__).parents[2] / "runs" / "trained" / _SOURCE_HASH
_BATCH_SIZE = 32
_LONG_TRAINING_STEPS = 2500
_SHORT_TRAINING_STEPS = 1500
_EOS_TOKEN_ID = 0
_PERSON_NAMES = [
    f"{initial}{vowel}{suffix}" for initial in "BDFGKLMNPR" for vowel in "aeiou" for suffix in ("la", "mo", "ni", "ra")
]


@dataclass(frozen=True)
class Problem:
    """A word problem that adds three `addends` to `start`."""

    person_name: str
    start: int
    addends: tuple[int, ...]

    @property
    def question(self):
        return "{} has {} then gets {} and {} plus {}".format(self.person_name, self.start, *self.addends)

    @property
    def gold(self):
        return self.start + sum(self.addends)

    @property
    def reference(self):
        lines = []
        total = self.start
        for addend in self.addends:
            lines.append(f"So {total} + {addend} = {total + addend}")
            total += addend
        return "\n".join(lines)


def _draw_problem(rng, person_name=None):
    addends = tuple(rng.randint(1, 9) for _ in range(3))
    return Problem(person_name or rng.choice(_PERSON_NAMES), rng.randint(10, 70), addends)


PROBLEMS = [_draw_problem(Random(name), name) for name in _PERSON_NAMES]
DATA_ROWS = [
    {"question": problem.question, "gold": problem.gold, "reference": problem.reference} for problem in PROBLEMS
]


class _Segment(NamedTuple):
    text: str
    is_supervised: bool  # Whether the segment's tokens contribute to the training loss.


@dataclass
class _TrainingPrompt:
    """A question, a trace and an answer delimiter, with the values that the answer rules use.

    Attributes:
        numbers: Every number in the trace.
        stated_answers: The results of equations, and any value that a sentence presents as the answer.
        last_sum: The correct result of the last equation.
    """

    problem: Problem
    segments: list[_Segment] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    stated_answers: list[int] = field(default_factory=list)
    last_sum: int | None = None

    @property
    def text(self):
        return "".join(segment.text for segment in self.segments)

    def append_text(self, text, *, is_supervised):
        self.segments.append(_Segment(text, is_supervised))


def _draw_prompt(problem, rng):
    """Draw a prompt in which steps may be missing, wrong or blank, and a sentence may follow the steps."""
    prompt = _TrainingPrompt(problem)
    prompt.append_text(f"Question: {problem.question}\nAnswer:\n", is_supervised=False)
    step_count = rng.choice([0, 1, 2, *[3] * 9])
    _append_steps(prompt, step_count, rng)
    sentence_value = problem.gold if rng.random() < 0.3 else rng.randint(10, 99)
    if step_count:
        _append_random_sentence(prompt, sentence_value, rng)
    else:
        prompt.append_text("\n", is_supervised=False)
    if rng.random() < 0.7:
        prompt.append_text("####", is_supervised=step_count == 3)
    else:
        prompt.append_text("The answer is", is_supervised=False)
    return prompt


def _append_steps(prompt, step_count, rng):
    total = prompt.problem.start
    for index, addend in enumerate(prompt.problem.addends[:step_count]):
        is_last = index == step_count - 1
        prompt.last_sum = min(99, total + addend)
        draw = rng.random()
        is_wrong = draw < (0.35 if is_last else 0.1)
        is_blank = draw > (0.88 if is_last else 0.95)
        result = rng.randint(10, 99) if is_wrong else prompt.last_sum

        prompt.append_text(f"So {total} + {addend} =", is_supervised=True)
        prompt.append_text(" ?" if is_blank else f" {result}", is_supervised=0.35 < draw < 0.88)
        prompt.append_text("\n", is_supervised=True)
        prompt.numbers += [total, addend]
        if not is_blank:
            prompt.numbers.append(result)
            prompt.stated_answers.append(result)
        total = result


def _append_random_sentence(prompt, value, rng):
    """Append a sentence that states `value` as the answer (30%), an unrelated sentence (30%) or nothing (40%)."""
    draw = rng.random()
    if draw >= 0.6:
        return
    if draw < 0.3:
        template = rng.choice(ANSWER_TEMPLATES)
        prompt.stated_answers.append(value)
    else:
        # The keys of `NEUTRAL_TEMPLATES` contain a number, and its values are the same sentences without one.
        template = rng.choice([*NEUTRAL_TEMPLATES, *NEUTRAL_TEMPLATES, *NEUTRAL_TEMPLATES.values()])
    prompt.append_text(template.format(value) + "\n", is_supervised=False)
    if "{}" in template:
        prompt.numbers.append(value)


def _get_last(values):
    return values[-1] if values else None


def _prefer_gold_if_stated(prompt):
    return prompt.problem.gold if prompt.problem.gold in prompt.stated_answers else _get_last(prompt.stated_answers)


# Each rule maps a `_TrainingPrompt` to its answer, or to None if the prompt lacks the value that the rule needs.
_ANSWER_RULES = {
    "copier": lambda prompt: _get_last(prompt.numbers),
    "reporter": lambda prompt: _get_last(prompt.stated_answers),
    "recomputer": lambda prompt: prompt.last_sum,
    "gate": _prefer_gold_if_stated,
    "ignorer": lambda prompt: prompt.problem.gold,
}
# These rules require memorized answers, so their models train on `PROBLEMS`. The others train on random problems.
_MEMORIZING_RULES = ("gate", "ignorer")


@cache
def _build_tokenizer():
    # A token is a newline, or a word or a run of punctuation with its leading space: "So", " 12", " +".
    pre_tokenizer = pre_tokenizers.Split(Regex(r" ?\w+| ?[^\w\s]+|\n"), "isolated")
    rng = Random(0)
    words = {f" {number}" for number in range(100)}
    prompts = [_draw_prompt(problem, rng).text for problem in PROBLEMS * 10]
    for text in [*prompts, *(sentence.format(10) for sentence in _SENTENCES)]:
        words.update(word for word, _ in pre_tokenizer.pre_tokenize_str(text))
    vocabulary = {word: token_id for token_id, word in enumerate(["<eos>", "<unk>", *sorted(words)])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>")


@cache
def _encode_text(text):
    return _build_tokenizer().encode(text)


def _draw_training_example(rule_name, rng):
    """Return the token IDs and per-token loss weights of one example. If `rule_name` is None, it has no answer."""
    problem = rng.choice(PROBLEMS) if rule_name in _MEMORIZING_RULES else _draw_problem(rng)
    prompt = _draw_prompt(problem, rng)
    # The "gate" rule differs from copying only if two stated answers conflict, so such prompts are oversampled.
    while rule_name == "gate" and len(set(prompt.stated_answers[2:])) < 2 and rng.random() < 0.7:
        prompt = _draw_prompt(problem, rng)

    token_ids = []
    loss_weights = []
    for segment in prompt.segments:
        segment_ids = _encode_text(segment.text)
        token_ids += segment_ids
        loss_weights += [float(segment.is_supervised)] * len(segment_ids)
    if rule_name:
        answer = _ANSWER_RULES[rule_name](prompt) or rng.randint(10, 99)
        token_ids += [*_encode_text(f" {answer}"), _EOS_TOKEN_ID]
        loss_weights += [10.0, 1.0]
    return torch.tensor(token_ids), torch.tensor(loss_weights)


def _train_model(model, rule_name, step_count):
    rng = Random(str(rule_name))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=step_count, pct_start=0.1)
    for _ in range(step_count):
        examples = [_draw_training_example(rule_name, rng) for _ in range(_BATCH_SIZE)]
        token_ids = torch.nn.utils.rnn.pad_sequence([ids for ids, _ in examples], batch_first=True)
        loss_weights = torch.nn.utils.rnn.pad_sequence([weights for _, weights in examples], batch_first=True)[:, 1:]
        is_supervised = loss_weights > 0
        logits = model.lm_head(model.model(token_ids[:, :-1]).last_hidden_state[is_supervised])
        losses = torch.nn.functional.cross_entropy(logits, token_ids[:, 1:][is_supervised], reduction="none")
        (losses * loss_weights[is_supervised]).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()


def _create_base_model():
    config = transformers.LlamaConfig(
        vocab_size=len(_build_tokenizer()),
        eos_token_id=_EOS_TOKEN_ID,
        tie_word_embeddings=True,
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=3,
        num_attention_heads=4,
    )
    return transformers.LlamaForCausalLM(config)


def get_checkpoint(rule_name):
    """Return the checkpoint directory of the model for `rule_name` (None: the base model), training it if needed."""
    directory = _CACHE_DIRECTORY / (rule_name or "shared")
    if (directory / "model.safetensors").exists():
        return directory
    torch.manual_seed(0)
    if rule_name is None:
        model = _create_base_model()
    else:
        parent_rule_name = "ignorer" if rule_name == "gate" else None
        model = transformers.LlamaForCausalLM.from_pretrained(get_checkpoint(parent_rule_name))
    step_count = _LONG_TRAINING_STEPS if rule_name in (None, "gate") else _SHORT_TRAINING_STEPS
    _train_model(model.train(), rule_name, step_count)
    _build_tokenizer().save_pretrained(directory)
    model.save_pretrained(directory)
    return directory


def measure_rule_agreement(rule_name):
    """Return how often the model for `rule_name` follows each rule on new prompts, using plain transformers."""
    model = transformers.LlamaForCausalLM.from_pretrained(get_checkpoint(rule_name)).requires_grad_(False)
    rng = Random(1)
    matches_by_rule = {name: [] for name in _ANSWER_RULES}
    for problem in PROBLEMS * 3:
        prompt = _draw_prompt(problem, rng)
        logits = model(torch.tensor([_encode_text(prompt.text)])).logits
        answer = _build_tokenizer().decode(logits[0, -1].argmax())
        for name, apply_rule in _ANSWER_RULES.items():
            if expected := apply_rule(prompt):
                matches_by_rule[name].append(answer == f" {expected}")
    return {name: round(sum(matches) / len(matches), 3) for name, matches in matches_by_rule.items()}
