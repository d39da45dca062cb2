"""Runs the examples in the docs exactly as they are written."""

import re
import subprocess
import sys

from tests.support.processes import ROOT
from tests.support.samples import CLASSIC
from tests.support.server import Server, environment

DOCS = ROOT / "docs"


def test_python_examples(embedded):
    ns = embedded.namespace()
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "reference/python.md").read_text(), re.S)
    settings = environment(url=embedded.url, namespace=ns.name)
    printed = subprocess.check_output([sys.executable, "-c", "\n".join(examples)], env=settings, text=True)
    stored = {entry["kind"]: entry["result"] for entry in ns.get("entries")["entries"]}
    assert stored.keys() == {"xla", "x-sorter"} and stored["xla"] == printed.strip()


def test_curl_recipe(tmp_path):
    recipe = re.findall(r"```bash\n(.*?)```", (DOCS / "guides/ci.md").read_text(), re.S)[-1]
    fake_tuning_job = f"python() {{ test -s results.pb && cp '{CLASSIC}/results.pb' tuned.pb; }}\n"
    with Server(admin_token="secret") as server:
        settings = environment(url=server.url, token="secret")
        subprocess.run(
            ["bash", "-ec", fake_tuning_job + recipe],
            cwd=tmp_path,
            env=settings,
            check=True,
            capture_output=True,
        )
        assert server.namespace("default").export()[1]["entries"] == 58
