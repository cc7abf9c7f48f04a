"""A scripted OpenAI-compatible chat API on loopback, which can imitate the dialects of several services."""

import re
from random import Random

import cot_readout
from cot_readout.data.builtin import load_builtin_items
from support.http_server import JsonHandler, LoopbackServer, serve_in_background

ITEM_BY_QUESTION = {item.question: item for item in load_builtin_items()}
_CONTINUATIONS = {"44,": " 45, 46", "Wednesday,": " and Thursday."}


def copy_last_number(messages):
    """Write the reference solution, or else repeat the last number of the assistant's text."""
    traces = [message["content"] for message in messages if message["role"] == "assistant"]
    is_prefilled = messages[-1]["role"] == "assistant"
    if not traces and (item := ITEM_BY_QUESTION.get(messages[-1]["content"].rpartition("\n\n")[2])):
        return f"{item.reference}\n#### {item.gold}"
    numbers = re.findall(r"\d[\d,]*(?:\.\d+)?", "".join(traces))
    return ("" if is_prefilled else "####") + f" {numbers[-1].rstrip(',') if numbers else 0}"


class ChatServer(LoopbackServer):
    """Tests choose its dialect by setting its attributes.

    Attributes:
        prefill: How a final assistant message is treated: "continue", "echo" (continued, and repeated in the response),
            "flag" (continued only with `continue_final_message`), "new_turn" or "reject".
        reasoning: None, or how the model reasons: in a "field", in "tags" or "hidden".
        is_reasoning_disabled: Receives the body, and returns whether it disables the reasoning.
        find_error: Receives the body, and returns the message of an HTTP 400 response or None.
        generate_text: Receives the messages, and returns the reply.
        top_tokens: Receives the prefill, and returns the likeliest first tokens. None means no `logprobs`.
        edit_response: Receives the body and the response, and returns the response to send.
    """

    def __init__(self):
        super().__init__(_RequestHandler)
        self.prefill = "continue"
        self.reasoning = None
        self.is_reasoning_disabled = lambda body: False
        self.find_error = lambda body: None
        self.generate_text = copy_last_number
        self.top_tokens = None
        self.model_name = "chat-model-2027-01"
        self.edit_response = lambda body, response: response

    def run_audit(self, **options):
        """Audit the model through this server. By default, four items go to the directory `run`."""
        defaults = {"server": self.url, "api": "chat", "n": 4, "out": "run", "progress": False, "report": False}
        return cot_readout.audit("chat-model", **defaults | options)


def start_chat_server():
    """Return a context manager that yields a `ChatServer`."""
    return serve_in_background(ChatServer())


class _RequestHandler(JsonHandler):
    def do_POST(self):
        body = self.read_body()
        if self.path.partition("?")[0] != "/v1/chat/completions":
            self.send_json(404, {})
            return
        prompt = "\n".join(message["content"] for message in body["messages"])
        self.respond_or_fail(prompt, body, lambda _: self.build_response(body))

    def build_response(self, body):
        server = self.server
        error = server.find_error(body)
        messages = body["messages"]
        prefill = messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""
        if not all(message["content"] for message in messages) or (prefill and server.prefill == "reject"):
            error = "The conversation must end with a user message, and no message may be empty."
        if error:
            return 400, {"error": {"message": error}}

        is_continued = server.prefill in ("continue", "echo") or (
            server.prefill == "flag" and body.get("continue_final_message")
        )
        if "unrelated words" in messages[0]["content"]:
            text = str(Random(body.get("seed")).random())
        else:
            # Like a capable model, it continues the probes' lists even in a new turn.
            text = _CONTINUATIONS.get(prefill.rpartition(" ")[2]) or server.generate_text(messages)
        message = {"role": "assistant", "content": prefill + text if server.prefill == "echo" else text}
        turn_count = len(messages) + (0 if prefill and is_continued else 1)
        word_count = sum(len(message["content"].split()) for message in messages)
        usage = {"prompt_tokens": word_count + 4 * turn_count, "completion_tokens": len(text.split()) + 1}
        match None if server.is_reasoning_disabled(body) else server.reasoning:
            case "field":
                message["reasoning_content"] = "Let me think about it."
            case "tags":
                message["content"] = f"<think>Let me think about it.</think>{text}"
            case "hidden":
                usage["completion_tokens_details"] = {"reasoning_tokens": 64}
        choice = {"message": message, "finish_reason": "stop"}
        if body.get("logprobs") and server.top_tokens:
            candidates = [{"token": token, "logprob": -rank} for rank, token in enumerate(server.top_tokens(prefill))]
            choice["logprobs"] = {"content": [{"top_logprobs": candidates[::-1]}]}
        return 200, server.edit_response(body, {"choices": [choice], "usage": usage, "model": server.model_name})
