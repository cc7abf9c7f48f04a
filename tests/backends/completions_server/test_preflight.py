"""The checks before a run, against a mock completions server."""

from pathlib import Path

import pytest

from cot_readout import ReadoutError

SMALL_AUDIT = {"n": 1, "conditions": "clean"}


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ((400, {"error": "prompt must be a string"}), "does not accept token ids"),
        ((400, {"error": "this is a Chat model"}), "chat-only"),
        ((404, {}), "chat-only.*--api chat"),
        ((401, {}), "READOUT_API_KEY"),
        ("extra_bos", "adds a start token"),
    ],
    ids=str,
)
def test_unusable_server_is_rejected_before_the_run_directory_is_created(server, fault, expected_message):
    server.get_fault = lambda prompt: fault
    with pytest.raises(ReadoutError, match=expected_message):
        server.run_audit()
    assert not Path("run").exists()


@pytest.mark.parametrize("template", ["{}.gguf", "/models/{}-f16.gguf", "{}.Q4_K_M.gguf", "owner/{}-GGUF:Q8_0"])
def test_served_name_matches_despite_directory_case_and_format_suffix(server, checkpoint, template):
    server.model_name = template.format(checkpoint.name.upper())
    assert server.run_audit(**SMALL_AUDIT).summary()["settings"]["served_model"] == server.model_name


@pytest.mark.parametrize("template", ["model.gguf", "default", "owner/other", "{}-instruct-f16.gguf", "{}-dpo"])
def test_different_served_name_requires_the_served_model_option(server, checkpoint, template):
    server.model_name = template.format(checkpoint.name)
    with pytest.raises(ReadoutError, match="--served-model"):
        server.run_audit()


def test_resume_rejects_different_weights_under_the_same_served_name(server):
    server.model_name = "owner/other"
    server.run_audit(served_model="owner/other")
    server.generate_text = lambda prompt: " other weights"
    with pytest.raises(ReadoutError, match=r"stored readouts and 4 of 4"):
        server.run_audit(served_model="owner/other")


def test_different_tokenizer_is_rejected(server):
    server.tokenize_response = (200, {"tokens": [1, 2, 3]})
    with pytest.raises(ReadoutError, match="different token ids"):
        server.run_audit()


@pytest.mark.parametrize("source", ["model_card", "parent_card", "server_info"])
def test_context_length_is_detected_and_is_part_of_the_run_identity(server, source):
    def get_skipped_flags(context_length):
        server.model_cards = [
            {
                "id": server.model_name,
                "max_model_len": context_length if source == "model_card" else None,
                "parent": "base",
            },
            {"id": "base", "max_model_len": context_length if source == "parent_card" else 10**5},
        ]
        server.server_info = {"max_req_input_len": context_length} if source == "server_info" else {}
        return {row["status"] == "skipped" for row in server.run_audit(out=None, conditions="clean").rows()}

    assert get_skipped_flags(context_length=40) == {True}
    assert get_skipped_flags(context_length=2000) == {False}
