"""The manual's links lead somewhere, and its commands have the flags that it gives them."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from pycaffe_lite.cli.main import COMMANDS
from pycaffe_lite.cli.parsing import parse

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page for pattern in ("*.md", "docs/*.md", "benchmarks/*.md", "examples/*/*.md") for page in ROOT.glob(pattern)
)
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


@each_page
def test_commands_parse(page):
    code = "\n".join(CODE_BLOCK.findall(page.read_text(encoding="utf-8"))).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ |mpiexec -n \d+ )?pycaffe-lite (\w.*)", code, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        assert name in COMMANDS, line
        command = importlib.import_module(f"pycaffe_lite.cli.{name}").Command
        if "--help" not in words:
            parse(command, command.fence(words))  # Raises for an unknown flag, a bad value or a missing one.
