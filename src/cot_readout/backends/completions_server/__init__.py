"""The backend for an OpenAI-compatible completions server. Only the model's tokenizer is loaded locally.

endpoint   the request and response formats of the `/completions` route
backend    constrained decoding, stop conditions and scores
preflight  the checks before a run, which produce the `ModelSpec`
"""
