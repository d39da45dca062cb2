import sys

import pytest

from tunecache.plugins.bootstrap.frameworks import PluginSelection
from tunecache.runner import detection


@pytest.mark.parametrize(
    ("command", "loads_plugins"),
    [
        ("PYTHON train.py -I", True),
        ("srun -n 2 env A=b PYTHON -u -m train", True),
        ("PYTHON -I train.py", False),
        ("PYTHON -uE train.py", False),
        ("env PYTHONPATH=src PYTHON train.py", False),
        ("env TUNECACHE_PLUGINS=none PYTHON train.py", False),
        ("env -i PYTHON train.py", False),
        ("uv run PYTHON train.py", False),
        ("sh train.sh", False),
    ],
)
def test_only_a_python_that_is_sure_to_load_the_plugins_counts(command, loads_plugins):
    words = [sys.executable if word == "PYTHON" else word for word in command.split()]
    assert (
        detection.detect(words, {"PATH": "/nowhere"}, PluginSelection({}), 60)().loads_plugins
        == loads_plugins
    )


def test_folder_that_is_only_named_like_a_framework_is_none(tmp_path, monkeypatch):
    for path in ("work/triton/", "work/helion/__init__.py", "lib/torch/", "lib/flashinfer/__init__.py"):
        folder, _, file = path.rpartition("/")
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / (file or "notes.txt")).touch()
    monkeypatch.chdir(tmp_path / "work")
    variables = {"PYTHONPATH": str(tmp_path / "lib")}
    assert detection.detect([sys.executable], variables, PluginSelection({}), 60)().frameworks == (
        "flashinfer",
    )


def test_launcher_is_found_in_the_command_and_in_its_script_but_not_in_comments_or_names(tmp_path):
    (script := tmp_path / "job.sh").write_text("# Submit this with sbatch.\nsrun ./train\n")
    assert detection.remote_launcher(["bash", str(script)]) == "srun"
    assert detection.remote_launcher(["sh", "-c", "cd x && /usr/bin/docker run -e XLA_FLAGS a"]) == "docker"
    assert detection.remote_launcher(["./train", "--data", "/docker/ssh-logs"]) is None
