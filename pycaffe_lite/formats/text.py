"""Reading the text files that users type."""

import json

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import binary
from pycaffe_lite.formats.paths import StrPath, read_bytes

UNDECODED = "\N{REPLACEMENT CHARACTER}"


def read_text(path: StrPath, what: str, limit: int, errors: str = "replace") -> str:
    """Read UTF-8, or UTF-16 as Notepad and PowerShell save it. By default other bytes become `UNDECODED`."""
    content = read_bytes(path, what, limit)
    binary.refuse_foreign(path, content, what)
    text = content.decode(json.detect_encoding(content), errors=errors)
    if not binary.is_text(text[:4096].encode(errors="replace")):
        raise CaffeError(f"{path} is a binary file, such as a .caffemodel, not a {what} file in text. Check the path.")
    return text
