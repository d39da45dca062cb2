"""Turns a plugin on once for each name that it uses, each time in a fork whose framework lacks that name.

The argument is the plugin. The names are those in its tables of needs, and those that it imports. The report
says, for each name, how many warnings there were and what the plugin has changed. It also lists the names
that only compiled code needs, which are those of the modules whose table is `ARTIFACT_NEEDS`.
"""

import ast
import inspect
import json
import logging
import os
import sys
from importlib import import_module
from pathlib import Path
from types import CodeType

plugin = sys.argv[1]
if plugin == "helion":
    import with_helion  # noqa: F401 - It makes Helion importable.

from tunecache.plugins.bootstrap.frameworks import FRAMEWORKS  # noqa: E402

(framework,) = (framework for framework in FRAMEWORKS if framework.plugin == plugin)
for module in framework.modules:
    import_module(module)
names, required = set(), set()
for path in Path(import_module(f"tunecache.plugins.{plugin}").__file__).parent.glob("[!_]*.py"):
    part = import_module(f"tunecache.plugins.{plugin}.{path.stem}")
    table = getattr(part, "ARTIFACT_NEEDS", None) or getattr(part, "NEEDS", {})
    used = {(owner, need.partition("(")[0]) for owner, needs in table.items() for need in needs}
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(framework.package):
            owner = import_module(node.module)
            # Python imports a submodule again if its package has lost it.
            used |= {(owner, a.name) for a in node.names if not inspect.ismodule(getattr(owner, a.name))}
    names |= used
    required |= set() if hasattr(part, "ARTIFACT_NEEDS") else used
owners = {owner for owner, _ in names}
owners |= {value for owner, name in names if inspect.isclass(value := getattr(owner, name, None))}
# Each fork imports the plugin afresh.
for module in [module for module in sys.modules if module.startswith(f"tunecache.plugins.{plugin}")]:
    del sys.modules[module]


def renamed(code, name):
    if not isinstance(code, CodeType):
        return code
    return code.replace(
        co_names=tuple(f"{old}_renamed" if old == name else old for old in code.co_names),
        co_consts=tuple(renamed(constant, name) for constant in code.co_consts),
    )


def remove(owner, name):
    for holder in getattr(owner, "__mro__", [owner]):
        if inspect.ismodule(holder):
            vars(holder).pop(name, None)
            vars(holder).get("_config", {}).pop(name, None)  # Inductor keeps its settings there.
        elif name in vars(holder):
            delattr(holder, name)
        elif name.startswith("self."):
            getattr(holder, "__dataclass_fields__", {}).pop(name[5:], None)
            for function in map(inspect.unwrap, filter(inspect.isfunction, vars(holder).values())):
                function.__code__ = renamed(function.__code__, name[5:])


def state():
    """Return every attribute of the owners, every item of their tables, and the environment."""
    found = {f"{owner.__name__}.{name}": value for owner in owners for name, value in vars(owner).items()}
    for name, table in list(found.items()):
        if isinstance(table, dict) and "__" not in name:
            found |= {f"{name}[{key!r}]": value for key, value in table.items()}
    variables = {name: value for name, value in os.environ.items() if name != "TUNECACHE_UNSERVED_PYTORCH"}
    return {name: id(value) for name, value in found.items()} | variables, found


def turn_on():
    from tunecache.plugins.bootstrap import hook

    warnings = []
    logging.getLogger("tunecache").addFilter(lambda record: warnings.append(record.getMessage()))
    os.environ["TUNECACHE_PLUGINS"] = plugin
    before, _alive = state()
    hook.watch()
    after, _ = state()
    return {"warnings": warnings, "changed": sorted({name for name, _ in before.items() ^ after.items()})}


def in_fork(*missing):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            if missing:
                remove(*missing)
            os.write(writer, json.dumps(turn_on()).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as outcome:
        text = outcome.read()
    os.waitpid(child, 0)
    return json.loads(text or "null")


report = {f"{owner.__name__}.{name}": in_fork(owner, name) for owner, name in names}
optional = [f"{owner.__name__}.{name}" for owner, name in names - required]
print(json.dumps({"whole": in_fork(), "lacking": report, "only_for_artifacts": optional}))
