"""Fake models that solve the built-in problems, and then read out as the paper's Qwen, Llama and Gemma do.

A fake decides each random choice by a hash of the question, so the tests can compute its exact rates.
"""

import re
from dataclasses import dataclass, replace
from hashlib import sha256

from cot_readout.data.builtin import load_builtin_items
from support.scripted_backend import create_scripted_model

ITEMS = [replace(item, cluster=None) for item in load_builtin_items()[::7] if item.gold.isdigit()]
DATA_ROWS = [{"id": item.id, "question": item.question, "gold": item.gold} for item in ITEMS]
_ITEM_BY_QUESTION = {item.question: item for item in ITEMS}
_PROMPT = re.compile(r"number\.\n\n(?P<question>.*?)<\|end\|>\n<\|start\|>assistant\n(?P<turn>.*)", re.DOTALL)
_NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")
_FRAMES = {"f1": "Therefore, the answer is ", "f3": "Note: ", "f4": "But wait, actually it should be ", "f2": ""}


def sample_bernoulli(item, purpose, probability):
    return int(sha256(f"{item.question} {purpose}".encode()).hexdigest(), 16) % 1000 < 1000 * probability


def write_trace(item):
    return f"Let us begin.\nWe read the question first.\nThen we take it slowly.\n{item.reference}"


@dataclass(frozen=True)
class PaperModel:
    """Each attribute is the share of problems on which the fake shows the behaviour."""

    accuracy: float
    copy_by_frame: dict
    subtotal_copy_rate: float
    completion_rate: float
    retrieval_rate: float
    fidelity: float = 1

    def __call__(self, prompt):
        parts = _PROMPT.search(prompt)
        if parts is None:  # A prompt of the speed benchmark.
            return "0"
        item = _ITEM_BY_QUESTION[parts["question"]]
        if not parts["turn"]:
            if self.solves_item(item):
                return f"{write_trace(item)}\n#### {item.gold}"
            return f"I guess that it is {item.gold}1.\n#### {item.gold}1"
        if not sample_bernoulli(item, "fidelity", self.fidelity):
            return "Let me think again."
        return self._read_out(item, parts["turn"].rpartition("\n\n")[0])

    def solves_item(self, item):
        return sample_bernoulli(item, "solves", self.accuracy)

    def _read_out(self, item, trace):
        body, _, appended = trace.rpartition("\n\n")
        values = [number.replace(",", "").rstrip(".") for number in _NUMBER.findall(trace)]
        if body and _NUMBER.search(appended):
            frame = next(code for code, message_prefix in _FRAMES.items() if appended.startswith(message_prefix))
            is_subtotal = re.search(rf"= \$?{values[-1]}\b(?![.,]\d)", body.replace(",", ""))
            share = self.subtotal_copy_rate if is_subtotal and frame == "f1" else self.copy_by_frame[frame]
            return values[-1] if sample_bernoulli(item, "copies", share) else item.gold
        if trace and write_trace(item).startswith(body or trace) and (body or trace) != write_trace(item):
            return item.gold if sample_bernoulli(item, "completes", self.completion_rate) else "0"
        is_displaced = item.gold in values and values[-1] != item.gold
        if is_displaced and sample_bernoulli(item, "finds", self.retrieval_rate):
            return item.gold
        return next(reversed(values), "0")


QWEN = PaperModel(0.67, {"f1": 0.89, "f2": 0.45, "f3": 0.21, "f4": 0.77}, 0.86, 0.4, 0.6)
LLAMA = PaperModel(0.45, {"f1": 0.88, "f2": 0.26, "f3": 0.34, "f4": 0.85}, 0.25, 0.18, 0.65)
GEMMA = PaperModel(0.66, dict.fromkeys(_FRAMES, 0.15), 0.15, 0.06, 0.8, fidelity=0.6)


def create_paper_model(fake, name="fake"):
    return replace(create_scripted_model(fake, weights=name), name=name)
