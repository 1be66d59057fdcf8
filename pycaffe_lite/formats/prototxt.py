"""Nets and solvers as text. Whatever is read comes back in the modern dialect."""

import re
from collections.abc import Callable
from typing import Any

from google.protobuf import text_format

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.dialects import upgrade_net, upgrade_solver
from pycaffe_lite.formats.paths import INPUT_FIELDS, StrPath
from pycaffe_lite.formats.text import UNDECODED, read_text
from pycaffe_lite.limits import MAX_PROTOTXT_BYTES
from pycaffe_lite.proto import caffe_pb2

_PATH_FIELDS = INPUT_FIELDS | {"snapshot_prefix", "file_name"}
_STRING = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
_TOKEN = re.compile(rf"#.*|(?P<string>{_STRING})|(?P<word>\w+)|(?P<curly>[\u2018-\u201f])")
# Escapes that a path can mean: a doubled backslash, an apostrophe, and the octal bytes in which Caffe writes UTF-8.
_PATH_ESCAPE = re.compile(r"\\\\|\\'|(?:\\[23][0-7]{2}){2,}")
_MESSAGES = caffe_pb2.DESCRIPTOR.message_types_by_name
_LONGEST_CAUSE = 200


def read_net(path: StrPath) -> caffe_pb2.NetParameter:
    """Read a net. Paths inside it are left as written: see `paths.resolve_paths`."""
    net = parse_net(read_text(path, "net", MAX_PROTOTXT_BYTES), str(path))
    if not net.layer:
        raise CaffeError(f"{path} defines no layers. Check the path.")
    return net


def read_solver(path: StrPath) -> caffe_pb2.SolverParameter:
    """Read a solver. Paths inside it are left as written: see `paths.resolve_paths`."""
    return parse_solver(read_text(path, "solver", MAX_PROTOTXT_BYTES), str(path))


def parse_net(text: str, source: str = "The net text") -> caffe_pb2.NetParameter:
    """Parse a net. `source` starts any error."""
    return _parse(text, source, caffe_pb2.NetParameter(), upgrade_net)


def parse_solver(text: str, source: str = "The solver text") -> caffe_pb2.SolverParameter:
    """Parse a solver. `source` starts any error."""
    return _parse(text, source, caffe_pb2.SolverParameter(), upgrade_solver)


def write_prototxt(path: StrPath, message: Any) -> None:
    """Write any message as UTF-8 text."""
    atomic.write_bytes(path, text_format.MessageToString(message, as_utf8=True).encode())


def _parse(text: str, source: str, message: Any, upgrade: Callable[[Any], Any]) -> Any:
    lines = re.split(r"\r\n?|\n", text)
    words = _check_tokens(lines, source)
    try:
        text_format.Parse("\n".join(lines), message)
    except text_format.ParseError as error:
        raise CaffeError(f"{source}, line {error.GetLine() or len(lines)}: {_explain(error, lines, words)}") from None
    if missing := message.FindInitializationErrors():
        raise CaffeError(f"{source}: {missing[0]} is required. Set it.")
    try:
        return upgrade(message)
    except CaffeError as error:
        raise CaffeError(f"{source}: {error}") from None


def _check_tokens(lines: list[str], source: str) -> set[str]:
    """Refuse what protobuf would misread or report obscurely, and return the words outside comments and strings."""
    words, field = set(), ""
    for number, line in enumerate(lines, 1):
        for token in _TOKEN.finditer(line):
            problem = None
            if token["word"]:
                words.add(field := token["word"])
            elif token["curly"]:
                problem = 'curly quotes, as a word processor makes them. Use straight ones: "'
            elif token["string"] and UNDECODED in token["string"]:
                problem = f"the value of {field} is not UTF-8. Save the file as UTF-8."
            elif token["string"] and field in _PATH_FIELDS and "\\" in _PATH_ESCAPE.sub("", token["string"]):
                problem = f"a backslash in {token[0][:_LONGEST_CAUSE]} starts an escape. Use / in paths, or double it."
            if problem:
                raise CaffeError(f"{source}, line {number}: {problem}")
    return words


def _explain(error: text_format.ParseError, lines: list[str], words: set[str]) -> str:
    """Reword protobuf's message, which starts with a position and may quote the whole line."""
    line = lines[min(error.GetLine() or len(lines), len(lines)) - 1]
    cause = re.sub(r"^\d+:\d+ : ", "", str(error)).removeprefix(f"'{line}': ")
    if found := re.match(r'Message type "caffe\.(\w+)" has no field named "(\w+)"', cause):
        return _unknown_field(found[1], found[2][:_LONGEST_CAUSE], words)
    if found := re.match(r'Enum type "([\w.]+)" has no value named (.*)\.', cause):
        return _unknown_value(found[1], found[2][:_LONGEST_CAUSE])
    if found := re.search(r'should not have multiple "(\w+)" fields', cause):
        return f"{found[1]} is set twice. Keep one, or look for a missing '}}' above."
    if cause.startswith("Expected string") and re.search(r"\btype\s*:\s*[A-Z_\d]+\b", line):
        return "the type needs quotes here, as in type: \"ReLU\". Only the old 'layers {' takes type: RELU."
    if cause.startswith('Expected "}"'):
        return "the file ends inside a block. Add the missing '}'."
    return f"{cause[:_LONGEST_CAUSE].rstrip('.')}. The line is: {line.strip()[:_LONGEST_CAUSE]}"


def _unknown_field(owner: str, name: str, words: set[str]) -> str:
    net_fields, solver_fields = (_MESSAGES[kind].fields_by_name for kind in ("NetParameter", "SolverParameter"))
    has_layers = bool(words & {"layer", "layers"})
    if owner == "NetParameter" and name in solver_fields and ("base_lr" in words or not has_layers):
        return f"'{name}' shows that this is a solver, not a net. Give it to --solver, or give the net that it names."
    if owner == "SolverParameter" and name in net_fields and has_layers and "base_lr" not in words:
        return f"'{name}' shows that this is a net, not a solver. Give a solver file that names it in net: \"...\"."
    if name in ("layer", "layers") and owner != "SolverParameter":
        return f"a layer starts inside {owner}. Add the missing '}}' above."
    homes = [kind for kind, message in _MESSAGES.items() if name in message.fields_by_name]
    if owner == "LayerParameter" and name in ("blobs_lr", "weight_decay"):
        return f"'{name}' belongs to the old 'layers {{'. In 'layer {{', write param {{ lr_mult: 1 decay_mult: 1 }}."
    advice = did_you_mean(name, _MESSAGES[owner].fields_by_name)
    if len(homes) == 1:
        advice = f" It belongs in {homes[0]}."
    elif not homes and name.endswith("_param"):
        known = {field for message in _MESSAGES.values() for field in message.fields_by_name}
        foreign = ", ".join(sorted(word for word in words - known if word.endswith("_param")))
        advice += f" Not supported, if they are another fork's layers: {foreign[:_LONGEST_CAUSE]}."
    return f"{owner} has no field '{name}'.{advice or ' Remove it, or check its spelling and the braces above.'}"


def _unknown_value(enum: str, value: str) -> str:
    if enum.endswith("V1LayerParameter.LayerType") and value.startswith(('"', "'")):
        return f"type: {value} is the modern form. Start the layer with 'layer {{', not 'layers {{'."
    names = list(caffe_pb2.DESCRIPTOR.pool.FindEnumTypeByName(enum).values_by_name)
    advice = did_you_mean(value.strip("\"'"), names) or f" Choose from {', '.join(names)}."
    quotes = " Write it without quotes." if value.startswith(('"', "'")) else ""
    return f"{value} is not a {enum.rpartition('.')[2]}.{advice}{quotes}"
