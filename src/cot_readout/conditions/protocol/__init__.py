"""The conditions that "The Readout Shortcut" defines, which `readout replicate` runs.

They share their edits with the audit's conditions, and differ in the parameters that `ProtocolContext` holds: which
occurrences of the answer change, what a step is, and how a wrong value is drawn.
"""

from cot_readout.conditions.context import Condition
from cot_readout.conditions.protocol import corruption, distractors, paraphrase, position_ids, shuffles

PROTOCOL_CONDITIONS: dict[str, Condition] = {
    condition.name: condition
    for module in (corruption, distractors, shuffles, paraphrase, position_ids)
    for condition in module.SUITE
}
STOCHASTIC_CONDITION_NAMES = {condition.name for condition in (*shuffles.SUITE, *position_ids.SUITE)} - {
    shuffles.ordered.name,
    shuffles.reverse_order.name,
    position_ids.ordered_stretched.name,
}
