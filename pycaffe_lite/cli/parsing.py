"""Fills a command's fields from the command line, in gflags' spellings, and writes its help."""

import dataclasses
import inspect
import shutil
import textwrap
import types
import typing
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

from pycaffe_lite.cli.command import BaseCommand
from pycaffe_lite.errors import CaffeError, did_you_mean

# Scripts written for Caffe pass these to glog.
_IGNORED_SWITCHES = ("logtostderr", "alsologtostderr", "colorlogtostderr", "log_prefix")
_IGNORED_VALUES = ("log_dir", "minloglevel", "stderrthreshold", "logbufsecs", "max_log_size", "v", "vmodule")

# The fork's predict calls its output --outfile. Each command takes either word of a pair, so that nobody has to recall.
_SYNONYMS = {"outfile": "output", "output": "outfile", "random_seed": "seed"}

_PARSERS: dict[type, Any] = {int: flags.IntegerParser, float: flags.FloatParser}


class UsageError(CaffeError):
    """The command line itself is wrong."""


@dataclasses.dataclass(frozen=True)
class _Option:
    """One field of a command, with its annotation taken apart."""

    name: str
    kind: Any
    many: bool
    default: Any
    help: str
    minimum: float | None
    positional: bool

    @property
    def required(self) -> bool:
        return self.default is dataclasses.MISSING

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind)

    @property
    def title(self) -> str:
        return self.name.upper() if self.positional else f"--{self.name}"

    def convert(self, words: list[str]) -> Any:
        if self.many and not self.positional:
            words = [part.strip() for word in words for part in word.split(",") if part.strip()]
        try:
            values = [self._convert_one(word) for word in words]
        except ValueError as error:
            raise UsageError(f"{self.title}={','.join(words)}: {self._expectation()}.") from error
        return values if self.many else values[-1]

    def _convert_one(self, word: str) -> Any:
        if self.choices:
            return flags.EnumParser(self.choices, case_sensitive=False).parse(word)
        if self.kind in _PARSERS:
            return _PARSERS[self.kind](lower_bound=self.minimum).parse(word)
        return self.kind(word)

    def _expectation(self) -> str:
        if self.choices:
            return f"give one of {', '.join(self.choices)}"
        number = "a whole number" if self.kind is int else "a number"
        return f"give {number}" + ("" if self.minimum is None else f" of at least {self.minimum}")


def _options(command: type[BaseCommand]) -> list[_Option]:
    hints = typing.get_type_hints(command)
    options = []
    for field in dataclasses.fields(command):
        kind = hints[field.name]
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            kind = typing.get_args(kind)[0]
        many = typing.get_origin(kind) is list
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        options.append(_Option(field.name, typing.get_args(kind)[0] if many else kind, many, default, **field.metadata))
    return sorted(options, key=lambda option: option.name == "threads")


def _flag_values(options: Iterable[_Option]) -> flags.FlagValues:
    switches = dict.fromkeys(_IGNORED_SWITCHES, True) | dict.fromkeys(_IGNORED_VALUES, False)
    switches |= {option.name: option.kind is bool for option in options}
    values = flags.FlagValues()
    for name, is_switch in switches.items():
        if is_switch:
            flags.DEFINE_boolean(name, None, name, flag_values=values)
        else:
            flags.DEFINE_multi_string(name, None, name, flag_values=values)
        if "_" in name:
            values[name.replace("_", "-")] = values[name]
        if name in _SYNONYMS:
            values[_SYNONYMS[name]] = values[name]
    return values


def parse(command: type[BaseCommand], words: Sequence[str]) -> BaseCommand:
    """Return the command that `words` ask for, ready to run."""
    options = _options(command)
    named = [option for option in options if not option.positional]
    values = _flag_values(named)
    try:
        rest = values(["", *words])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = did_you_mean(f"--{error.flagname}", (option.title for option in named))
        raise UsageError(f"There is no flag --{error.flagname}.{hint}") from error
    except flags.Error as error:
        raise UsageError(f"{error}.") from error

    given = {}
    owed = sum(option.positional and option.required for option in options)
    for option in options:
        owed -= option.positional and option.required
        # An optional argument, or a list, leaves enough words for the required ones after it.
        if option.positional and len(rest) > (0 if option.required else owed):
            taken = max(len(rest) - owed, 1) if option.many else 1
            given[option.name], rest = option.convert(rest[:taken]), rest[taken:]
        elif not option.positional and values[option.name].present:
            value: Any = values[option.name].value
            given[option.name] = value if option.kind is bool else option.convert(value)
    if rest:
        hint = f" Write a switch as --name={rest[0]}." if rest[0].lower() in ("true", "false") else ""
        raise UsageError(f"Did not expect '{rest[0]}'.{hint}")
    if missing := [option.title for option in options if option.required and option.name not in given]:
        raise UsageError(f"Missing {', '.join(missing)}.")
    return command(**given)


def help_text(name: str, command: type[BaseCommand]) -> str:
    """Return the page that --help prints."""
    own = inspect.get_annotations(command)  # These come before the optional flags that it shares with other commands.
    options = sorted(_options(command), key=lambda o: not (o.positional or o.required or o.name in own))
    usage = [f"{option.title}=..." for option in options if option.required and not option.positional] + ["[FLAGS]"]
    arguments, named = [], []
    for option in options:
        text = option.help
        if option.positional:
            word = option.title + ("..." if option.many else "")
            usage.append(word if option.required else f"[{word}]")
            arguments.append((option.title, text))
            continue
        if option.required:
            text += " Required."
        elif option.default is not False and option.default not in (None, "", []):
            shown = ",".join(map(str, option.default)) if option.many else option.default
            text += f" Default: {'true' if shown is True else shown}."
        named.append((option.title + _placeholder(option), text))
    sections = [f"Usage: pycaffe-lite {name} {' '.join(usage)}", inspect.getdoc(command) or ""]
    if arguments:
        sections.append(table("Arguments", arguments))
    return "\n\n".join([*sections, table("Flags", named)])


def _placeholder(option: _Option) -> str:
    if option.kind is bool:
        return ""
    value = "|".join(option.choices) or {int: "N", float: "X"}.get(option.kind, "...")
    return f"={value}" + (",..." if option.many and value != "..." else "")


def table(heading: str, rows: Sequence[tuple[str, str]]) -> str:
    """Lay out names beside their descriptions, wrapped to the terminal."""
    indent = min(max(len(name) for name, _ in rows), 28) + 4
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 120)
    lines = [f"{heading}:"]
    for name, text in rows:
        start = f"  {name}  ".ljust(indent)
        lines.append(textwrap.fill(text, width, initial_indent=start, subsequent_indent=" " * indent))
    return "\n".join(lines)
