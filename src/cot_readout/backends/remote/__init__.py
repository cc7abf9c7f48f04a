"""The code that the completions server backend and the chat API backend share.

credentials  the URL and the API key, and their redaction from messages
concurrency  the adaptive limit on requests in flight
client       asynchronous HTTP, with retries and `--max-requests`
journal      the responses of an unfinished command, so that a resumed run sends no finished request again
backend      concurrent requests, in an order that suits the server's prefix cache
sampling     neutral sampling parameters, and whether the server repeats a seeded sample
"""
