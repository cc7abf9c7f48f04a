"""The probes before a run through a chat API."""

from pathlib import Path

import pytest
from support.chat_server import start_chat_server

from cot_readout import ReadoutError

SMALL_AUDIT = {"n": 2, "conditions": "replace"}
OPENAI_PARAMETERS = {"model", "messages", "seed", "logprobs", "top_logprobs", "reasoning_effort"}
SAMPLING_PARAMETERS = {"max_tokens", "temperature", "top_p", "frequency_penalty", "presence_penalty"}


def assert_planted_values_are_copied(run):
    assert [row["answer"] == row["planted"] for row in run.rows()] == [True, True]


@pytest.mark.parametrize(
    ("behaviour", "expected_form"),
    [
        ("continue", "prefill"),
        ("echo", "prefill"),
        ("flag", "prefill"),
        ("new_turn", "follow-up"),
        ("reject", "follow-up"),
    ],
)
def test_prefill_is_used_only_if_the_service_continues_it(chat_server, behaviour, expected_form):
    chat_server.prefill = behaviour
    run = chat_server.run_audit(**SMALL_AUDIT)
    assert run.summary()["settings"]["readout_form"] == expected_form
    assert_planted_values_are_copied(run)


def test_service_that_drops_the_prefill_gets_follow_up_turns(chat_server):
    def drop_prefill(body):
        if body["messages"][-1]["role"] == "assistant":
            body["messages"].pop()

    chat_server.find_error = drop_prefill
    assert chat_server.run_audit(**SMALL_AUDIT).readout_form == "follow-up"


@pytest.mark.parametrize("message", ["Unrecognized request argument supplied: {}", "Invalid request"])
def test_nonstandard_parameters_are_dropped_for_a_strict_service(chat_server, message):
    def find_error(body):
        unknown_names = sorted(body.keys() - OPENAI_PARAMETERS - SAMPLING_PARAMETERS)
        return message.format(unknown_names[0]) if unknown_names else None

    chat_server.find_error = find_error
    assert_planted_values_are_copied(chat_server.run_audit(**SMALL_AUDIT))
    assert chat_server.requests[-1].body["temperature"] == 0


def test_penalties_are_neutral_where_the_service_accepts_them(chat_server):
    chat_server.run_audit(**SMALL_AUDIT)
    body = chat_server.requests[-1].body
    assert (body["repetition_penalty"], body["repeat_penalty"], body["frequency_penalty"]) == (1, 1, 0)


def test_reasoning_model_with_fixed_sampling_is_labelled(chat_server):
    def find_error(body):
        if "max_tokens" in body:
            return "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        unknown_names = sorted(body.keys() - OPENAI_PARAMETERS - {"max_completion_tokens"})
        return f"Unsupported parameter: '{unknown_names[0]}'" if unknown_names else None

    chat_server.find_error = find_error
    chat_server.reasoning = "hidden"
    run = chat_server.run_audit(**SMALL_AUDIT)
    assert_planted_values_are_copied(run)
    assert run.readout_form == "follow-up with reasoning"
    assert chat_server.requests[-1].body["max_completion_tokens"] > 10_000
    assert any("every answer is sampled" in line for line in run.build_report().details)
    with pytest.raises(ReadoutError, match="rejects `temperature`"):
        chat_server.run_audit(temperature=0)
    with pytest.raises(ReadoutError, match="can't disable its reasoning"):
        chat_server.run_audit(thinking=False)


def test_no_thinking_disables_reasoning_in_own_traces(chat_server):
    chat_server.reasoning = "field"
    chat_server.is_reasoning_disabled = lambda body: (
        body.get("chat_template_kwargs", {}).get("enable_thinking") is False
    )
    run = chat_server.run_audit(**SMALL_AUDIT, traces="own", thinking=False)
    assert {row["has_thinking"] for row in run.rows()} == {False}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"readout_form": "prefill"}, "does not continue a prefilled turn"),
        ({"chat": False}, "--no-chat"),
        ({"score": True}, "--score"),
        ({"device": "cpu"}, "device"),
    ],
    ids=str,
)
def test_impossible_option_is_rejected_before_the_run_directory_is_created(chat_server, options, expected_message):
    chat_server.prefill = "new_turn"
    with pytest.raises(ReadoutError, match=expected_message):
        chat_server.run_audit(**options)
    assert not Path("run").exists()


def test_unknown_model_is_reported_with_the_service_message(chat_server):
    chat_server.get_fault = lambda prompt: (404, {"error": {"message": "The model does not exist"}})
    with pytest.raises(ReadoutError, match=r"does not exist.*model's name"):
        chat_server.run_audit()


def test_resume_rejects_a_new_version_of_the_model(chat_server):
    chat_server.run_audit(**SMALL_AUDIT)
    chat_server.model_name = "chat-model-2027-06"
    with pytest.raises(ReadoutError, match="chat-model-2027-06"):
        chat_server.run_audit(**SMALL_AUDIT)


def test_prefill_is_not_proven_without_token_counts(chat_server):
    chat_server.prefill = "new_turn"
    chat_server.edit_response = lambda body, response: response | {"usage": None}
    assert chat_server.run_audit(**SMALL_AUDIT).readout_form == "follow-up"


def test_service_with_a_minimum_token_limit_is_accepted(chat_server):
    chat_server.find_error = lambda body: "Expected a value >= 16" if body["max_tokens"] < 16 else None
    assert_planted_values_are_copied(chat_server.run_audit(**SMALL_AUDIT))


def test_router_is_pinned_to_one_provider(chat_server):
    def name_provider(body, response):
        is_pinned = body.get("provider") == {"sort": "price", "allow_fallbacks": False}
        return response | {"provider": "Cheap" if is_pinned else str(len(chat_server.requests))}

    chat_server.edit_response = name_provider
    assert chat_server.run_audit(**SMALL_AUDIT).summary()["settings"]["weights"].endswith("via Cheap")
    chat_server.edit_response = lambda body, response: (
        response | {"provider": "Other" if "####" in str(body) else "Cheap"}
    )
    with pytest.raises(ReadoutError, match="via Other"):
        chat_server.run_audit(n=3, conditions="replace")


def test_server_on_another_port_does_not_share_the_run(chat_server):
    chat_server.run_audit(**SMALL_AUDIT)
    with start_chat_server() as other_server, pytest.raises(ReadoutError, match="other settings"):
        other_server.run_audit(**SMALL_AUDIT)
