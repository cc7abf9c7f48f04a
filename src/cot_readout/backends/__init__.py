"""The inference backends, which generate text with a local model or through an HTTP server."""
