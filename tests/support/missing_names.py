"""Checks the report of the program that turns a plugin on without each of the names that it uses."""

import ast
import re

from tests.support.processes import ROOT

PROGRAM = ROOT / "tests/frameworks/programs/with_missing_names.py"


def private_names_used(plugin):
    """Return the private attributes that a plugin's code takes from its framework, unless optional."""
    names = set()
    for path in (ROOT / "app/tunecache/plugins" / plugin).glob("*.py"):
        source = path.read_text()
        nodes = list(ast.walk(ast.parse(source)))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        used = {node.attr for node in attributes if ast.unparse(node.value) != "self" or node.attr not in own}
        optional = set(re.findall(r'hasattr\([\w.]+, "(\w+)"', source))
        names |= {name for name in used - optional if re.match("_[^_]", name)}
    return names


def assert_one_warning_and_no_change(plugin, report):
    assert (report["whole"]["warnings"], bool(report["whole"]["changed"])) == ([], True)
    for name, outcome in report["lacking"].items():
        if name in report["only_for_artifacts"]:  # Tuning results are still shared.
            assert (len(outcome["warnings"]), bool(outcome["changed"])) == (1, True), name
            assert "compiled code is not shared" in outcome["warnings"][0], name
            continue
        assert (len(outcome["warnings"]), outcome["changed"]) == (1, []), name
        assert f"the {plugin} plugin is off" in outcome["warnings"][0]
    assert private_names_used(plugin) <= {name.rpartition(".")[2] for name in report["lacking"]}
