"""A regular expression that is compiled on first use, for large patterns that most commands never need."""

import re
from functools import cached_property


class LazyPattern:
    """Has the matching methods of `re.Pattern`, but compiles `pattern` only when one is first called."""

    def __init__(self, pattern: str, flags: re.RegexFlag = re.NOFLAG) -> None:
        self.pattern = pattern
        self._flags = flags

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern, self._flags)

    def match(self, text: str) -> re.Match[str] | None:
        """Return the match at the start of `text`, or None."""
        return self._compiled.match(text)

    def fullmatch(self, text: str) -> re.Match[str] | None:
        """Return the match of the whole of `text`, or None."""
        return self._compiled.fullmatch(text)

    def search(self, text: str) -> re.Match[str] | None:
        """Return the first match in `text`, or None."""
        return self._compiled.search(text)

    def sub(self, replacement: str, text: str) -> str:
        """Return `text` with every match replaced."""
        return self._compiled.sub(replacement, text)
