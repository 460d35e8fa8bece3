"""The manual's links lead somewhere, and what it quotes is what the product says."""

import ast
import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs import cli_page
from tests.docs.pages import PAGES, ROOT, inlines, parse

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(page):
    return [link for part in inlines(page) if (link := part.attrGet("href") or part.attrGet("src"))]


def anchors(page):
    tokens = parse(page.read_text())
    headings = [tokens[n + 1].content for n, x in enumerate(tokens) if x.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    address = urlsplit(link)
    target = page.parent / unquote(address.path) if address.path else page
    return target.exists() and (not address.fragment or address.fragment in anchors(target))


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    relative = [link for link in links(page) if not urlsplit(link).scheme]
    assert [link for link in relative if not resolves(link, page)] == []


def test_the_examples_page_lists_every_example():
    listed = {link.split("/")[0] for link in links(ROOT / "examples" / "README.md")}
    assert listed >= {folder.name for folder in (ROOT / "examples").iterdir() if folder.is_dir()}


def test_the_command_reference_is_current():
    assert cli_page.PAGE.read_text() == cli_page.render(), "Run: python -m tests.docs.cli_page"


def test_every_message_under_troubleshooting_is_one_that_the_product_prints():
    sources = [ast.parse(file.read_bytes()) for file in ROOT.glob("packages/*/src/**/*.py")]
    texts = "\n".join(text for source in sources for text in _texts(source))
    quoted = re.findall(r"(?m)^\| `(.+?)` \|", (ROOT / "docs" / "troubleshooting.md").read_text())
    assert len(quoted) > 40
    assert [message for message in quoted if message not in texts] == []


def _texts(source):
    """Yield each string but docstrings, with … for what an f-string fills in."""
    docstrings = {node.value for node in ast.walk(source) if isinstance(node, ast.Expr)}
    for node in ast.walk(source):
        if isinstance(node, ast.JoinedStr):
            yield "".join(x.value if isinstance(x, ast.Constant) else "…" for x in node.values)
        elif isinstance(node, ast.Constant) and node not in docstrings:
            yield str(node.value)
