from hypothesis import given
from hypothesis import strategies as st

from cot_readout.generation import Stop

TOKEN_TEXTS = ["\n", "\nQ", "Q", ":", "Q:", ": ", " ", "x"]


def decode_like_sentencepiece(token_ids):
    return "".join(TOKEN_TEXTS[token_id] for token_id in token_ids).removeprefix(" ")


@given(st.lists(st.integers(0, len(TOKEN_TEXTS) - 1), max_size=30), st.sampled_from(["\nQ:", "Q: ", ":"]))
def test_stop_text_is_found_at_the_token_that_completes_it(token_ids, text):
    for end in range(1, len(token_ids) + 1):
        expected = text in decode_like_sentencepiece(token_ids[:end])
        assert Stop(text=text).is_reached(token_ids[:end], decode_like_sentencepiece) == expected
        if expected:
            break
