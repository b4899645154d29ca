"""The manual's links resolve, and its commands and module paths are valid."""

import argparse
import re
import shlex

import pytest

from arud.cli.main import main
from tests.support.paths import CHECKOUT_DIRECTORY

PAGES = [
    CHECKOUT_DIRECTORY / "README.md",
    CHECKOUT_DIRECTORY / "CHANGELOG.md",
    *sorted(CHECKOUT_DIRECTORY.glob("docs/*.md")),
]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@for_each_page
def test_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert not broken_links


def test_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in PAGES[0].read_text()] == []


def test_documented_commands_parse(monkeypatch):
    class ParsedError(Exception):
        pass

    def parse_and_stop(parser, arguments, parse=argparse.ArgumentParser.parse_args):
        parse(parser, arguments)
        raise ParsedError

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", "")
    shell_examples = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"^\s*(?:sudo )?arud ([^>|&\n]*)", shell_examples, re.MULTILINE)
    assert len(commands) > 50
    for command in commands:
        with pytest.raises(ParsedError):
            main(shlex.split(command, comments=True))


@for_each_page
def test_source_paths_exist(page):
    paths = re.findall(r"`((?:\w+/)+\w+\.py)`", page.read_text())
    roots = (CHECKOUT_DIRECTORY, CHECKOUT_DIRECTORY / "arud")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_architecture_names_only_defined_types():
    text = (CHECKOUT_DIRECTORY / "docs/architecture.md").read_text()
    source = "".join(path.read_text() for path in CHECKOUT_DIRECTORY.glob("arud/**/*.py"))
    type_names = set(re.findall(r"`([A-Z][a-z]\w+)`", text))
    assert len(type_names) > 20
    assert type_names - set(re.findall(r"(?m)^class (\w+)", source)) == set()
