"""Checks that the exported names do not change by accident, and that the docs cover the interface."""

import json
import re

import click
import pytest

import tunecache
from tests.support.processes import ROOT
from tunecache.cli.main import main
from tunecache.service.settings import Settings

PINNED = ROOT / "tests/openapi.json"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_python_names_are_pinned():
    errors = "AccessDenied InvalidInput NotFound Precondition SnapshotGone TooLarge Tunecache Unavailable"
    others = {
        "AsyncClient",
        "Client",
        "Key",
        "Pulled",
        "Pushed",
        "Undone",
        "Written",
        "__version__",
        "enable",
        "onednn_key",
    }
    assert set(tunecache.__all__) == others | {f"{name}Error" for name in errors.split()}
    for name in tunecache.__all__:
        assert name in others or issubclass(getattr(tunecache, name), tunecache.TunecacheError)
        assert getattr(tunecache, name)
        assert f"`{name}" in MANUAL


def test_manual_names_every_route_setting_command_and_option():
    for path, methods in json.loads(PINNED.read_text())["paths"].items():
        for method in methods:
            assert f"`{method.upper()} {path.removeprefix('/v1/namespaces/{ns}')}".rstrip() + "`" in MANUAL
    for setting in Settings.model_fields:
        assert f"`TUNECACHE_{setting.upper()}`" in MANUAL
    commands = {name: main.get_command(None, name) for name in main.list_commands(None)}
    commands |= {f"token {name}": subcommand for name, subcommand in commands["token"].commands.items()}
    for name, command in commands.items():
        assert f"`tunecache {name}" in MANUAL
        for option in command.params:
            if isinstance(option, click.Option):
                assert re.search(rf"{option.opts[0]}[` ]", MANUAL), option


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "tests/fixtures/README.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_in_the_manual_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", prose_of(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.is_file(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose_of(target))
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, link


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    for page in (ROOT / "docs").rglob("*.md"):
        assert f"]({page.relative_to(ROOT)})" in readme


def prose_of(page):
    """Return a page's text without its code blocks, which can look like links or headings."""
    return re.sub(r"(?s)```.*?```", "", page.read_text())
