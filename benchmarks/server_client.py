"""Times the client against a loopback server that answers every request after 50 ms, however many are in flight."""

import argparse
import asyncio
import gc
import json
import multiprocessing
import socket
import tempfile
from time import perf_counter

import cot_readout
from cot_readout.backends.registry import resolve_model
from cot_readout.cli import GC_THRESHOLD
from cot_readout.config import DEFAULT_MODEL
from cot_readout.data.builtin import load_builtin_items
from cot_readout.experiments.audit.run import AuditConfig

LATENCY_SECONDS = 0.05


def build_response(request: bytes) -> bytes:
    body = json.loads(request or "{}")
    choice = {"text": " 42", "message": {"role": "assistant", "content": "#### 42"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": len(body.get("prompt", ())), "completion_tokens": 2}
    content = json.dumps({"choices": [choice], "usage": usage}).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content)


async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while headers := (await reader.readuntil(b"\r\n\r\n")).lower():
            length = int(headers.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
            request = await reader.readexactly(length)
            await asyncio.sleep(LATENCY_SECONDS)
            writer.write(build_response(request))
    except asyncio.IncompleteReadError:
        writer.close()


def serve_forever(listener: socket.socket) -> None:
    async def run_server() -> None:
        await (await asyncio.start_server(handle_connection, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(run_server())


def time_backend(url: str, api: str, request_count: int) -> float:
    """Return the requests per second of the backend alone, on prompts that are built beforehand."""
    model = resolve_model(AuditConfig(model=DEFAULT_MODEL, server=url, api=api))
    prompts = []
    for item in load_builtin_items()[:1000]:
        messages = [{"role": "user", "content": f"{item.question}\n{item.reference}"}]
        prompts.append(model.encode(model.tokenizer.apply_chat_template(messages, tokenize=False)))
    requests = [cot_readout.Request(prompts[index % len(prompts)], 16) for index in range(request_count)]
    start_time = perf_counter()
    completed_count = sum(1 for _ in model.load_backend().complete(requests))
    return completed_count / (perf_counter() - start_time)


def time_audit(url: str, api: str, item_count: int) -> float:
    """Return the requests per second of an audit's inference stage, with its edits, journal and records."""
    with tempfile.TemporaryDirectory() as directory:
        run = cot_readout.audit(server=url, api=api, n=item_count, out=directory, progress=False, report=False)
        summary = run.summary()
    return float(summary["server_usage"]["requests"] / summary["seconds"]["inference"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("-n", type=int, default=1000)
    parser.add_argument("--default-gc", action="store_true", help="Collect garbage as Python does, not as `readout`.")
    arguments = parser.parse_args()
    if not arguments.default_gc:
        gc.set_threshold(GC_THRESHOLD)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.Process(target=serve_forever, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        for api in ("completions", "chat"):
            print(f"{api}, the client alone: {time_backend(url, api, arguments.requests):,.0f} requests a second")
            print(f"{api}, a whole audit: {time_audit(url, api, arguments.n):,.0f} requests a second")


if __name__ == "__main__":
    main()
