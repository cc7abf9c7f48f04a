"""The backend for an OpenAI-compatible `/chat/completions` route. It needs no tokenizer.

conversation  a stand-in tokenizer, so that prompts are built as for any model and then split into messages
endpoint      the request and response formats
backend       readouts, own traces and the constrained retry
preflight     the probes before a run, which produce the `ModelSpec`
"""
