"""The sets of framework releases, and the make targets that test them."""

import re
import subprocess

from tests.support.processes import ROOT


def pinned_sets():
    rows = re.findall(r"^  (\w+)\) +(torch=\d.*) ;;$", (ROOT / "scripts/frameworks-env").read_text(), re.M)
    return {name: re.findall(r"=(\S+)", pins) for name, pins in rows}


def test_docs_list_the_releases_that_each_set_installs():
    table = (ROOT / "docs/internals/releases.md").read_text().split("## ")[1]
    rows = re.findall(r"^\| `(\w+)` \|[^|]+\|(.*)", table, re.M)
    assert {name: cells.replace("|", " ").split() for name, cells in rows} == pinned_sets() != {}


def test_make_runs_every_set_that_ci_does_not():
    listed = re.search(r"^SETS = (.*)", (ROOT / "Makefile").read_text(), re.M)[1]
    assert {"ci", *listed.split()} == set(pinned_sets())


def test_set_that_cannot_be_installed_fails_the_run_and_does_not_stop_the_next():
    command = ["make", "--old-file=.venv/.installed-dev", "test-sharing", "SETS=one two"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode != 0
    assert "These sets failed: one two" in done.stderr
