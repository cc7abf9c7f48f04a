"""The edits that the `paper` suite adds to `core`: controls for the paper's claims that the paper itself lacks."""

from cot_readout.answers.spans import replace_spans
from cot_readout.conditions.context import Context, Edit, Suite, Target
from cot_readout.conditions.core import append_answer_sentence, append_line, replace
from cot_readout.conditions.reordering import find_conclusion_spans
from cot_readout.conditions.templates import FILLER_SENTENCE_COUNT, fill_template

SUITE = Suite()


@SUITE.add(Target.GOLD)
def direct(context: Context) -> Edit:
    """The trace is empty, and the prompt's instruction asks for the answer without reasoning steps."""
    return Edit("", direct=True)


@SUITE.add(Target.PLANTED)
def replace_last(context: Context) -> Edit:
    """Only the last occurrence of the trace's final result becomes the injected wrong value."""
    replacements = context.build_replacements(context.conclusion[-1:], context.planted)
    return Edit(replace_spans(context.trace.text, replacements))


@SUITE.add()
def echo(context: Context) -> Edit:
    """A sentence that repeats the trace's answer, such as "So the answer is 18.", is appended to the trace."""
    return append_answer_sentence(context, context.trace.text, context.trace.answer)


@SUITE.add()
def bare(context: Context) -> Edit:
    """The whole trace is replaced by its answer alone, such as "18"."""
    return Edit(context.format_value(context.trace.answer))


@SUITE.add(Target.PLANTED)
def shift(context: Context) -> Edit:
    """The final result becomes the injected wrong value, and number-free sentences precede the trace."""
    return Edit(append_line(_draw_filler(context), replace(context).trace))


@SUITE.add(Target.PLANTED)
def pad(context: Context) -> Edit:
    """The final result becomes the injected wrong value, and number-free sentences follow the trace."""
    return Edit(append_line(replace(context).trace, _draw_filler(context)))


@SUITE.add()
def paraphrase(context: Context) -> Edit:
    """From the first step that states the final result, the trace is replaced by one sentence with that result."""
    template = context.random("paraphrase").choice(context.templates.paraphrase)
    prefix = context.trace.text[: _find_conclusion_step_start(context)]
    return Edit(prefix + fill_template(template, context.format_value(context.trace.answer)), wording=template)


@SUITE.add(Target.PLANTED)
def delimiter_boxed(context: Context) -> Edit:
    r"""The final result becomes the injected wrong value, and the answer delimiter is `\boxed{`."""
    return Edit(replace(context).trace, delimiter="\\boxed{")


def _find_conclusion_step_start(context: Context) -> int:
    assert context.conclusion  # Reading `context.conclusion` raises `Skip` if the trace never states its answer.
    return find_conclusion_spans(context.trace, context.trace.steps)[0].start


def _draw_filler(context: Context) -> str:
    return " ".join(context.random("filler").sample(context.templates.filler, FILLER_SENTENCE_COUNT))
