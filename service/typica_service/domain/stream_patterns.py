"""Patterns that select streams by name. `*` matches any text, and every other character matches only itself."""

import glob
from collections.abc import Iterable
from fnmatch import fnmatchcase


class StreamPatterns:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._globs = ["*".join(map(glob.escape, pattern.split("*"))) for pattern in patterns]

    def matches_name(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._globs)

    def covers_patterns(self, patterns: Iterable[str]) -> bool:
        """Returns whether this matches every name that `patterns` can match, now or later.

        Matching a pattern as a name decides that, since only a `*` of this object can match a `*` of that pattern.
        """
        return all(self.matches_name(pattern) for pattern in patterns)

    @property
    def matches_all(self) -> bool:
        return self.covers_patterns(["*"])


ALL_STREAMS = StreamPatterns(["*"])
