"""How the plugins are installed. Empty packages stand in for framework releases that lack the hooks."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.machine import Machine
from tests.support.server import environment
from tunecache import plugins

SHOW = "import os; print(os.environ['TUNECACHE_PLUGINS'])"


@pytest.fixture
def machine(embedded, tmp_path):
    machine = Machine(embedded.namespace(), tmp_path, jax=None)
    for name in ("triton", "helion", "torch/_inductor/runtime/triton_heuristics"):
        (machine.packages / name).mkdir(parents=True)
        (machine.packages / name / "__init__.py").write_text("value = 7\n")
    return machine


def python(machine, code, plugins):
    env = environment(plugins=plugins) | {"PYTHONPATH": str(machine.packages)}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr.splitlines()


@pytest.mark.parametrize(
    ("plugins", "tried"),
    [
        ("all", ["triton", "helion", "inductor"]),
        (" Helion, triton ", ["triton", "helion"]),
        ("none", []),
        (None, []),
    ],
)
def test_release_without_the_hooks_is_a_warning_and_still_imports(machine, plugins, tried):
    code = "import triton, helion, torch._inductor.runtime.triton_heuristics as last; print(last.value)"
    printed, warnings = python(machine, code, plugins)
    assert (printed, [warning.split()[2] for warning in warnings]) == ("7", tried)


def test_asking_whether_a_framework_is_installed_does_not_use_up_the_hook(machine):
    code = "import importlib.util; importlib.util.find_spec('triton'); import triton"
    assert len(python(machine, f"{code}; importlib.reload(triton)", "triton")[1]) == 1


def test_framework_that_is_missing_or_broken_fails_as_it_would_without_tunecache(machine):
    (machine.packages / "triton/__init__.py").write_text("1 / 0\n")
    (machine.packages / "helion/__init__.py").unlink()
    (machine.packages / "helion").rmdir()
    attempt = "try: import {}\nexcept Exception as error: print(type(error).__name__)\n"
    code = attempt.format("triton") + attempt.format("helion")
    assert python(machine, code, "all") == ("ZeroDivisionError\nModuleNotFoundError", [])


def test_misspelt_plugin_is_named(machine):
    (warning,) = python(machine, "", "trition")[1]
    assert "'trition'" in warning


def test_python_that_uses_no_framework_loads_almost_nothing(machine):
    code = "import sys; print(*sorted(sys.modules))"
    added = set(python(machine, code, "all")[0].split()) - set(python(machine, code, None)[0].split())
    assert {module.partition(".")[0] for module in added} <= {
        "tunecache",
        "importlib",
        "warnings",
        "types",
    }


def test_run_turns_all_on_unless_told_otherwise(machine):
    completed = machine.run(sys.executable, "-c", SHOW)
    assert (completed.stdout, completed.lines) == ("all\n", ["tunecache: 0 reused, 0 tuned"])
    assert machine.run(sys.executable, "-c", SHOW, env={"TUNECACHE_PLUGINS": "helion"}).stdout == "helion\n"
    assert machine.run("--offline", sys.executable, "-c", SHOW).stdout == "jax\n"


def test_user_is_told_where_the_plugins_are_off(machine):
    examined = machine.run("--", sys.executable, subcommand="doctor", env={"TUNECACHE_PLUGINS": "none"})
    assert "TUNECACHE_PLUGINS is 'none'" in examined.stdout


def test_users_own_sitecustomize_still_runs_and_its_errors_are_its_own(machine):
    machine.start_python_with("import builtins; builtins.customized = __name__")
    code = "import sitecustomize; print(customized, sitecustomize.__file__)"
    printed = machine.run(sys.executable, "-c", code).stdout.split()
    assert printed == ["sitecustomize", str(machine.packages / "sitecustomize.py")]
    machine.start_python_with("import sys\nif 'own' in sys.orig_argv: import not_installed")
    completed = machine.run(sys.executable, "-c", "import triton", "own")
    assert ("not_installed" in completed.stderr, len(completed.warnings)) == (True, 1)


def test_plugin_of_an_unknown_release_warns_once_for_all_processes(machine):
    (machine.packages / "jax").mkdir()
    (machine.packages / "jax/__init__.py").write_text("value = 7\n")
    twice = '"$0" -c "$1" && "$0" -c "$1"'
    completed = machine.run("sh", "-c", twice, sys.executable, "import jax; print(jax.value)")
    assert (completed.stdout, ["jax plugin is off" in line for line in completed.warnings]) == (
        "7\n7\n",
        [True],
    )


def test_framework_is_imported_although_the_plugins_cannot_be(machine):
    code = "import sys; sys.modules['logging'] = None; import triton; print(triton.value)"
    assert machine.run(sys.executable, "-c", code).stdout == "7\n"


def test_plugins_import_only_the_standard_library_and_have_the_syntax_of_python_3_10():
    for path in Path(plugins.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_text(), feature_version=(3, 10))
        imported = {
            alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names
        }
        imported |= {
            node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level
        }
        packages = {name.partition(".")[0] for name in imported}
        frameworks = {"jax", "jaxlib", "torch", "triton", "helion", "flashinfer", "tvm_ffi", "vllm"}
        assert packages <= {*sys.stdlib_module_names, *frameworks}, path
