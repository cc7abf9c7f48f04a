"""Proposes draft tokens for speculative decoding by n-gram lookup, since reasoning traces often repeat earlier text."""

_ACCEPTANCE_PRIOR = 3  # After an n-gram match, the next draft token is accepted with probability about n / (n + 3).
_MAX_MATCH_LENGTH = 96
_MAX_DRAFT_LENGTH = 24
_MAX_INDEXED_PROMPT_TOKENS = 2048  # Bounds the memory of the many sequences that may share one long prompt.
_TOKEN_BITS = 20
_TRIGRAM_MASK = (1 << 3 * _TOKEN_BITS) - 1


class NgramProposer:
    """Tracks an earlier occurrence of the end of one growing sequence, in constant time per token."""

    __slots__ = ("_indexed_count", "_match_end", "_match_length", "_token_ends", "_trigram", "_trigram_ends")

    def __init__(self) -> None:
        self._indexed_count = 0
        self._trigram = 0  # The last three indexed tokens, packed into one integer.
        # The end index of the latest occurrence of each token, and of each trigram.
        self._token_ends: dict[int, int] = {}
        self._trigram_ends: dict[int, int] = {}
        self._match_end = 0
        self._match_length = 0

    def propose_draft(self, token_ids: list[int], min_probability: float) -> list[int]:
        """Return the tokens that followed an earlier occurrence of the end of `token_ids`.

        The draft ends where the estimated probability that all of it is accepted falls below `min_probability`.
        `token_ids` must start with the tokens of the previous call.
        """
        if min_probability > _MAX_MATCH_LENGTH / (_MAX_MATCH_LENGTH + _ACCEPTANCE_PRIOR):
            return []
        self._index_new_tokens(token_ids)
        draft_ids: list[int] = []
        match_length = self._match_length
        probability = match_length / (match_length + _ACCEPTANCE_PRIOR)
        while match_length and probability >= min_probability and len(draft_ids) < _MAX_DRAFT_LENGTH:
            # A match that overlaps the end of the sequence is a loop, which the draft repeats.
            period = len(token_ids) - self._match_end
            draft_ids.append(token_ids[self._match_end + len(draft_ids) % period])
            match_length += 1
            probability *= match_length / (match_length + _ACCEPTANCE_PRIOR)
        return draft_ids

    def _index_new_tokens(self, token_ids: list[int]) -> None:
        end = self._indexed_count or max(0, len(token_ids) - _MAX_INDEXED_PROMPT_TOKENS)
        trigram = self._trigram
        match_end = self._match_end
        match_length = self._match_length
        for token_id in token_ids[end:]:
            end += 1
            trigram = (trigram << _TOKEN_BITS | token_id) & _TRIGRAM_MASK
            if match_length >= 3 and token_ids[match_end] == token_id:
                match_end += 1
                match_length += match_length < _MAX_MATCH_LENGTH
            elif trigram in self._trigram_ends:
                match_end = self._trigram_ends[trigram]
                match_length = 3
            elif match_length and token_ids[match_end] == token_id:
                match_end += 1
                match_length += 1
            else:
                match_end = self._token_ends.get(token_id, 0)
                match_length = 1 if match_end else 0
            self._token_ends[token_id] = self._trigram_ends[trigram] = end
        self._indexed_count = end
        self._trigram = trigram
        self._match_end = match_end
        self._match_length = match_length
