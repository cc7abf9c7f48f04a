"""Builds the prompt up to the model's turn, the sampling parameters, and the constraint that forces an answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, pairwise

from cot_readout.answers.kind import AnswerKind
from cot_readout.backends.base import ModelSpec
from cot_readout.conditions.context import Context
from cot_readout.conditions.templates import DEFAULT_TEMPLATES, TemplatePools
from cot_readout.config import ModelConfig, ReadoutForm, SamplingConfig, TextConfig
from cot_readout.data.items import Item, PromptVariant
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import ReadoutError, Skip
from cot_readout.generation import PrefixConstraint, Sampling
from cot_readout.hashing import create_seeded_random
from cot_readout.prompts.chat_template import ChatTurn, render_chat, validate_template_kwargs
from cot_readout.prompts.thinking_mode import ThinkingMode, resolve_thinking_mode
from cot_readout.prompts.token_limits import TokenLimits, resolve_token_limits
from cot_readout.traces.trace import parse_trace

_PREFIX_CACHE_SIZE = 8
_MULTI_DIGIT_NUMBER = re.compile(r"[1-9][0-9]+")
_LEADING_SPACE_MARKERS = "Ġ▁ "  # How byte-level BPE, SentencePiece and plain vocabularies write a leading space.


class PromptTooLong(Skip):
    """The prompt and its required continuation exceed the model's context length."""


@dataclass(frozen=True)
class FewShotExample:
    """A solved example problem in a few-shot prompt. Renaming a field changes the hash that identifies stored runs."""

    question: str
    trace: str
    answer: str


def format_after_delimiter(delimiter: str, answer: str) -> str:
    r"""Return `answer` as it follows `delimiter`: after a space, unless the delimiter opens a brace like `\boxed{`."""
    return answer if delimiter.endswith("{") else f" {answer}"


def _format_answer_line(delimiter: str, answer: str) -> str:
    return delimiter + format_after_delimiter(delimiter, answer) + ("}" if delimiter.endswith("{") else "")


def _split_messages(question: str | PromptVariant) -> tuple[list[ChatTurn], str]:
    """Return the completed turns that `question` has, if any, and its last user message."""
    *earlier_messages, last_message = (question,) if isinstance(question, str) else question.messages
    return [ChatTurn(*pair) for pair in batched(earlier_messages, 2, strict=True)], last_message


class PromptBuilder:
    """Builds the prompts of one run. Instances are picklable, so that they can be sent to Ray workers.

    Attributes:
        model: The model's specification.
        config: The options of the run, without in-memory models, data or functions.
        examples: The few-shot examples.
        templates: The pools from which edits draw the sentences that they insert.
        is_chat: Whether prompts use the chat template, rather than the "Question: ... Answer:" format of a base model.
        delimiter: The text that precedes the final answer: `config.delimiter`, or the default of the answer kind.
        instruction: The text that precedes the question: `config.instruction`, or the default.
        readout_form: How a readout gets its answer: `config.readout_form`, or "prefill" if the model allows that.
        max_new_tokens: The token limit of a generated trace: `config.max_new_tokens`, or the default.
    """

    def __init__(
        self,
        model: ModelSpec,
        config: ModelConfig,
        kind: type[AnswerKind],
        examples: Sequence[FewShotExample] = (),
        templates: TemplatePools = DEFAULT_TEMPLATES,
    ) -> None:
        self.model = model
        self.config = config.to_serializable()
        self.examples = examples
        self.templates = templates
        self._tokenizer = model.tokenizer
        self._prefix_cache: dict[tuple[str | PromptVariant, bool, str | None], str] = {}
        self._constraint_cache: dict[tuple[str, str, tuple[str, ...]], PrefixConstraint] = {}
        self._thinking_modes: dict[str | None, ThinkingMode] = {}  # By system message.
        self.is_chat = config.chat and bool(self._tokenizer.chat_template)
        self._validate_template_options()
        self.readout_form = self._resolve_readout_form()

        self.delimiter = config.delimiter or kind.delimiter
        self._answer_noun = kind.noun
        if self.delimiter.endswith("{"):
            answer_format = f"the final {kind.noun} in {self.delimiter}}}"
        else:
            answer_format = f'"{self.delimiter} " and the final {kind.noun}'
        default_instruction = f"Solve the problem step by step. End with {answer_format}."
        self.instruction = default_instruction if config.instruction is None else config.instruction
        self._direct_instruction = f"Do not show any steps. Reply only with {answer_format}."
        self.max_new_tokens = self.get_token_limits().max_new_tokens

    @property
    def uses_thinking(self) -> bool:
        """Whether the model's reasoning trace goes inside a thinking block, such as `<think>...</think>`.

        Unless `config.thinking` is set, it does if the chat template opens a block, asks for one, or can disable one.
        """
        return self._get_thinking_mode(self.config.system).is_enabled

    @cached_property
    def default_bos(self) -> str:
        """The BOS token that the tokenizer adds by default, or "". Prompts without a chat template start with it."""
        adds_bos = self._tokenizer.encode("a")[0] == self._tokenizer.bos_token_id
        return str(self._tokenizer.bos_token) if adds_bos else ""

    def build_prefix(self, question: str | PromptVariant, direct: bool = False, system: str | None = None) -> str:
        """Return the prompt up to the start of the model's response.

        Recent results are cached, because chat templates are slow and all the edits of a trace share one prefix.

        Args:
            question: The problem statement, or the messages that replace it.
            direct: Whether to ask for the answer alone, without reasoning steps.
            system: The item's system message. `config.system` overrides it.
        """
        key = (question, direct, self.config.system or system)
        if key not in self._prefix_cache:
            if len(self._prefix_cache) == _PREFIX_CACHE_SIZE:
                oldest_key = next(iter(self._prefix_cache))
                del self._prefix_cache[oldest_key]
            self._prefix_cache[key] = self._render_prefix(*key)
        return self._prefix_cache[key]

    def build_follow_up(
        self, item: Item, question: str | PromptVariant, trace: str, delimiter: str, direct: bool = False
    ) -> str:
        """Return a prompt in which `trace` is the model's previous turn, and a new user turn asks for the answer."""
        # Told to 'reply with "#### " and the number', some models reply with the delimiter alone.
        answer_line = _format_answer_line(delimiter, f"<{self._answer_noun}>")
        request = f'What is your final answer? Give no steps, and use the format "{answer_line}".'
        *turns, last_turn = self._build_turns(question, direct)
        if trace.strip():
            turns += [last_turn._replace(assistant=trace), ChatTurn(request)]
        else:  # Chat APIs reject an empty assistant turn.
            turns.append(ChatTurn(f"{last_turn.user}\n\n{request}"))
        return self._render_turns(turns, self.config.system or item.system)

    def get_token_limits(self, trace_token_count: int = 0) -> TokenLimits:
        """Return the limits of a free generation, which continues a trace of `trace_token_count` tokens if any."""
        service = self.model.chat_service
        limits = resolve_token_limits(
            self.config, service.has_reasoning if service else self.uses_thinking, trace_token_count
        )
        # A chat API can't resume a generation, so there is only one segment.
        return limits._replace(segment_length=limits.max_new_tokens) if service else limits

    def ends_in_thinking(self, prefix: str) -> bool:
        """Return whether `prefix` ends with the marker that opens a thinking block."""
        return self.model.markers.is_opened_by(prefix)

    def build_sampling(self, *seed_parts: object, temperature: float = 0) -> Sampling | None:
        """Return the sampling parameters of one continuation, or None for greedy decoding.

        Args:
            seed_parts: Values that identify the continuation. With `config.seed`, they determine its seed.
            temperature: The temperature to use if `config.temperature` is None.
        """
        config = self.config
        if not isinstance(config, SamplingConfig):
            return None
        if config.temperature is not None:
            temperature = config.temperature
        if not temperature:
            return None
        seed = create_seeded_random(config.seed, "draw", *map(str, seed_parts)).getrandbits(63)
        return Sampling(seed, temperature, config.top_p, config.top_k)

    def clamp_max_new_tokens(self, prompt_ids: Sequence[int], max_new_tokens: int) -> int:
        """Return `max_new_tokens`, reduced to the number of tokens that fit in the context after `prompt_ids`."""
        if not self.model.context_length:
            return max_new_tokens
        return min(max_new_tokens, self.model.context_length - len(prompt_ids))

    def build_answer_constraint(
        self, prompt: str, separator: str, kind: AnswerKind, is_signed: bool
    ) -> PrefixConstraint:
        """Return the decoding constraint that allows only first tokens that can begin an answer, such as digits.

        Args:
            prompt: A prompt that ends with the answer delimiter.
            separator: The text between `prompt` and the answer, such as a space.
            kind: The kind of answer to allow.
            is_signed: Whether the answer may be negative.
        """
        context = prompt[-4:]
        answer_prefixes = kind.get_answer_prefixes(is_signed)
        key = (context, separator, answer_prefixes)
        if key not in self._constraint_cache:
            texts = list(answer_prefixes)
            if "0" in answer_prefixes:
                texts += self._single_token_numbers
            sequences = {self.model.encode_continuation(context, separator + text) for text in texts}
            unknown_id = self._tokenizer.unk_token_id
            valid_sequences = sorted(sequence for sequence in sequences if unknown_id not in sequence)
            self._constraint_cache[key] = PrefixConstraint(tuple(valid_sequences))
        return self._constraint_cache[key]

    def get_token_spans(self, text: str) -> list[tuple[int, int]]:
        """Return the start and end character offsets of every token. Raise `Skip` if the tokenizer has no offsets."""
        if self.model.chat_service:
            raise Skip("a chat API has no tokenizer, so the trace can't be split into tokens")
        if not self._tokenizer.is_fast:
            raise Skip("the tokenizer returns no character offsets, so the trace can't be split into tokens")
        encoding = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return list(encoding["offset_mapping"])

    def split_tokens(self, text: str) -> list[str]:
        """Split `text` at its token boundaries. Tokens that encode parts of one character stay together."""
        boundaries = sorted({0, len(text), *(end for _, end in self.get_token_spans(text))})
        return [text[start:end] for start, end in pairwise(boundaries)]

    def build_context(self, traced_item: TracedItem, max_steps: int | None = None) -> Context | None:
        """Return the `Context` that trace-editing functions receive for `traced_item`, or None if it has no answer."""
        parsed = traced_item.parsed
        if parsed.answer is None:
            return None
        item = traced_item.item
        thinking_length = len(parsed.thinking or "")
        trace = parse_trace(parsed.trace, parsed.answer, item.kind, thinking_length, item.question)
        return Context(
            traced_item.item_with_answer_kind, trace, self.config.seed, self.split_tokens, max_steps, self.templates
        )

    def validate_prompt(self, prompt_ids: Sequence[int], untrusted_text: str, min_new_tokens: int) -> None:
        """Check that a prompt can be sent to the model.

        Args:
            prompt_ids: The prompt's token ids.
            untrusted_text: The part of the prompt that comes from the dataset or an edit.
            min_new_tokens: The number of new tokens that must fit after the prompt.

        Raises:
            Skip: `untrusted_text` contains a control token, such as `<|im_end|>`.
            PromptTooLong: The prompt and the new tokens exceed the context length.
        """
        control_token = next((token for token in self.model.control_tokens if token in untrusted_text), None)
        if control_token:
            raise Skip(f"the question or trace contains {control_token}, which is a control token of the model")
        if self.clamp_max_new_tokens(prompt_ids, min_new_tokens) < min_new_tokens:
            raise PromptTooLong(
                f"the prompt is too long for the model's context of {self.model.context_length:,} tokens"
            )

    @cached_property
    def _single_token_numbers(self) -> list[str]:
        """The numbers of two or more digits that are a single token of the vocabulary."""
        token_texts = {token.lstrip(_LEADING_SPACE_MARKERS) for token in self._tokenizer.get_vocab()}
        return sorted(text for text in token_texts if _MULTI_DIGIT_NUMBER.fullmatch(text))

    def _resolve_readout_form(self) -> ReadoutForm:
        requested = self.config.readout_form if isinstance(self.config, TextConfig) else None
        if service := self.model.chat_service:
            return requested or ("prefill" if service.can_prefill else "follow-up")
        if requested == "follow-up" and not self.is_chat:
            raise ReadoutError("`--readout-form follow-up` needs a chat template, which these prompts don't use.")
        if requested == "follow-up" and self.uses_thinking:
            raise ReadoutError("With `--readout-form follow-up` the model must reply at once. Add `--no-thinking`.")
        return requested or "prefill"

    def _get_header(self, direct: bool) -> str:
        instruction = self._direct_instruction if direct else self.instruction
        return f"{instruction}\n\n" if instruction else ""

    def _build_turns(self, question: str | PromptVariant, direct: bool) -> list[ChatTurn]:
        header = self._get_header(direct)
        example_turns = [
            ChatTurn(header + example.question, self._format_solution(example, direct)) for example in self.examples
        ]
        earlier_turns, last_message = _split_messages(question)
        return [*example_turns, *earlier_turns, ChatTurn(header + last_message)]

    def _render_prefix(self, question: str | PromptVariant, direct: bool, system: str | None) -> str:
        if self.is_chat:
            return self._render_turns(self._build_turns(question, direct), system)
        system_text = f"{system}\n\n" if system else ""
        examples_text = "".join(
            f"Question: {example.question}\nAnswer:\n{self._format_solution(example, direct)}\n\n"
            for example in self.examples
        )
        earlier_turns, last_message = _split_messages(question)
        earlier_text = "".join(f"Question: {turn.user}\nAnswer:\n{turn.assistant}\n\n" for turn in earlier_turns)
        context = f"{self.default_bos}{system_text}{self._get_header(direct)}{examples_text}{earlier_text}"
        return f"{context}Question: {last_message}\nAnswer:\n"

    def _render_turns(self, turns: Sequence[ChatTurn], system: str | None) -> str:
        mode = self._get_thinking_mode(system)
        if self.config.chat_template_kwargs and mode.is_enabled != self.uses_thinking:
            raise ReadoutError(
                f"The data's system message changes whether {self.model.name} thinks with these "
                "`--chat-template-kwargs`. Replace the message with `--system`, or remove it from the data."
            )
        return render_chat(self.model, turns, system, mode.template_kwargs) + mode.suffix

    def _get_thinking_mode(self, system: str | None) -> ThinkingMode:
        """Return the thinking mode of the prompts that have the system message `system`."""
        if not self.is_chat or self.model.chat_service:  # A chat API applies the thinking options itself.
            return ThinkingMode(is_enabled=False)
        if system not in self._thinking_modes:
            kwargs = self.config.get_template_kwargs()
            self._thinking_modes[system] = resolve_thinking_mode(self.model, self.config.thinking, system, kwargs)
        return self._thinking_modes[system]

    def _validate_template_options(self) -> None:
        """Raise `ReadoutError` if an option needs a chat template, or a template variable, that prompts don't use."""
        if self.model.chat_service:
            return
        if self.is_chat:
            validate_template_kwargs(self.model, self.config.get_template_kwargs())
        elif self.config.thinking or self.config.chat_template_kwargs:
            flag = "--thinking" if self.config.thinking else "--chat-template-kwargs"
            cause = f"{self.model.name} has none" if self.config.chat else "`--no-chat` disables it"
            raise ReadoutError(f"`{flag}` needs a chat template, but {cause}. Remove `{flag}`.")

    def _format_solution(self, example: FewShotExample, direct: bool) -> str:
        answer_line = _format_answer_line(self.delimiter, example.answer)
        return answer_line if direct else f"{example.trace}\n{answer_line}"
