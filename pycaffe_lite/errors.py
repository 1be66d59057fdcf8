"""The one exception for mistakes that a user can fix."""

import difflib
from collections.abc import Iterable


class CaffeError(RuntimeError):
    """A problem with the user's files or arguments. The message names the place, the cause and the fix."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known name, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
