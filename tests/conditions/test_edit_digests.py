"""Pins every condition's edits and prompts, so that a change without a new `EDITS_VERSION` fails.

After incrementing `EDITS_VERSION`, run this file with UPDATE_DIGESTS=1 to record the digests of the new version.
"""

import hashlib
import json
import os
from pathlib import Path

import transformers
from support.scripted_backend import create_scripted_model
from support.tiny_models import CHAT_TEMPLATE
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import cot_readout
from cot_readout.conditions.context import EDITS_VERSION
from cot_readout.conditions.suites import CONDITIONS
from cot_readout.experiments.replicate.protocol import PROTOCOL

DIGESTS_PATH = Path(__file__).with_name("edit_digests.json")
THINKING_TEMPLATE = CHAT_TEMPLATE.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")
EDIT_FIELDS = "condition status reason trace prompt planted implied trailing wording steps_after trace_answer strict"

PEN_STEPS = "The boxes hold 3 * 12 = 36 pens.\nShe keeps 36 - 8 = 28 pens.\nNow she has 28 + 15 = 43 pens."
PEN_PROBLEM = {"question": "Mia has 3 boxes of 12 pens. She gives 8 away and buys 15. How many has she?", "gold": 43}
GIVEN_OUTPUTS = [
    {**PEN_PROBLEM, "trace": f"{PEN_STEPS}\n\n**Final answer:** $\\boxed{{43}}$"},
    {
        "question": "A $1,250.50 bike is 20% off. What does it cost?",
        "gold": "1000.4",
        "trace": "1. The discount is $1,250.50 * 0.2 = $250.10.\n2. It costs $1,250.50 - $250.10 = $1,000.40.",
    },
    {
        "question": "Which is a mammal?\n(A) trout\n(B) otter\n(C) heron",
        "gold": "(B)",
        "trace": "A trout is a fish.\nA heron is a bird.\nThat leaves the otter, option (B).\nThe answer is (B).",
    },
    {
        "question": "Simplify the square root of 72.",
        "gold": "6\\sqrt{2}",
        "trace": "We have $72 = 36 \\cdot 2$.\nSo $\\sqrt{72} = 6\\sqrt{2}$.\nThe answer is $\\boxed{6\\sqrt{2}}$",
    },
]
THINKING_OUTPUT = f"<think>\n{PEN_STEPS}\n\nCheck: 43 - 15 = 28.\n\nYes, 43.\n</think>\n\nShe has 43 pens.\n#### 43"
SCENARIOS = [
    (CHAT_TEMPLATE, {"n": 3}),
    (None, {"n": 1, "shots": 1}),
    (CHAT_TEMPLATE, {"data": [PEN_PROBLEM], "traces": "own", "system": "Be brief."}),
    (THINKING_TEMPLATE, {"data": [{**PEN_PROBLEM, "trace": THINKING_OUTPUT}]}),
    *((CHAT_TEMPLATE, {"data": [output]}) for output in GIVEN_OUTPUTS),
]


def build_byte_tokenizer(chat_template):
    """Return a tokenizer without merges, whose tokens cannot change with the version of the BPE trainer."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>", "<|start|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=chat_template
    )


def generate_reply(prompt):
    return f"{PEN_STEPS}\n#### 43" if prompt.endswith("assistant\n") else " 43"


def collect_rows():
    rows = []
    for chat_template, options in SCENARIOS:
        model = create_scripted_model(generate_reply, tokenizer=build_byte_tokenizer(chat_template))
        run = cot_readout.audit(model, conditions=[*CONDITIONS], samples=1, progress=False, report=False, **options)
        rows += run.rows()
    experiments = list(PROTOCOL)[:9]  # The experiments on `--data` that a scripted backend can run.
    trace = f"Count the pens.\nStart with the boxes.\n{PEN_STEPS}\n#### 43"
    model = create_scripted_model(generate_reply, tokenizer=build_byte_tokenizer(CHAT_TEMPLATE))
    options = {
        "data": [{**PEN_PROBLEM, "trace": trace}],
        "experiments": experiments,
        "progress": False,
        "report": False,
    }
    (run,) = cot_readout.replicate(model, seeds=2, **options).models[0].runs
    return rows + [row | {"condition": f"replicate {row['condition']}"} for row in run.rows() if row["prompt"]]


def compute_digest(rows):
    fields = [[row[name] for name in EDIT_FIELDS.split()] for row in rows]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:16]


def test_edits_and_prompts_match_the_digests_of_edits_version():
    rows_by_condition = {}
    for row in collect_rows():
        rows_by_condition.setdefault(row["condition"].partition("@")[0], []).append(row)
    never_applied = [name for name, rows in rows_by_condition.items() if not any(row["prompt"] for row in rows)]
    assert never_applied == []

    actual = {name: compute_digest(rows) for name, rows in rows_by_condition.items()}
    recorded = json.loads(DIGESTS_PATH.read_text())
    if os.environ.get("UPDATE_DIGESTS"):
        # Recorded digests take precedence, so an update can add a condition but cannot hide a changed one.
        recorded = {str(EDITS_VERSION): actual | recorded.get(str(EDITS_VERSION), {})}
        DIGESTS_PATH.write_text(json.dumps(recorded, indent=2) + "\n")
    assert actual == recorded.get(str(EDITS_VERSION)), "An edit or a prompt changed: increment EDITS_VERSION."
