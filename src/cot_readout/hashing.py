"""Content hashes and seeded random generators. Stored results are keyed by them, so their output must never change."""

import hashlib
import json
from random import Random


def compute_digest(value: object, sort_keys: bool = False) -> str:
    """Return the hexadecimal SHA-256 digest of `value` serialized as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=sort_keys).encode()).hexdigest()


def create_seeded_random(*seed_parts: str | int) -> Random:
    """Return a random number generator whose output depends only on `seed_parts`, in any process."""
    return Random(json.dumps(seed_parts))  # `Random` hashes a string seed with SHA-512, not with the salted `hash()`.
