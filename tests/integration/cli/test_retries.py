import pytest

from tests.support.processes import free_port
from tests.support.proxy import faulty_proxy, once
from tests.support.samples import CLASSIC, cache_files, entry
from tests.support.server import run


def test_bump_whose_response_was_lost_happens_once(ns):
    ns.write(entry("a"))
    with faulty_proxy(ns.server, once("/bump", "lose", 503)) as url:
        assert "version 23" in ns.cli("bump", "--yes", "--url", url).stdout
    assert ns.get()["version"] == 23


def test_push_and_pull_survive_a_transient_failure(ns, tmp_path):
    with faulty_proxy(ns.server, once("/entries", 502, "lose")) as url:
        ns.cli("push", CLASSIC, "--url", url)
    with faulty_proxy(ns.server, once("/export", "cut")) as url:
        ns.cli("pull", tmp_path / "a.pb", "--url", url)
    ns.cli("pull", tmp_path / "b.pb")
    assert ((tmp_path / "a.pb").read_bytes(), ns.export()[1]["entries"]) == (
        (tmp_path / "b.pb").read_bytes(),
        58,
    )


@pytest.mark.parametrize("name", ["a.pb", "cache"])
def test_download_that_is_interrupted_changes_nothing(ns, tmp_path, name):
    ns.write(entry("a"))
    ns.cli("pull", tmp_path / name)
    before = cache_files(tmp_path)
    ns.cli("push", CLASSIC)
    with faulty_proxy(ns.server, lambda path: "cut") as url:
        ns.cli("pull", tmp_path / name, "--url", url, status=1)
    assert cache_files(tmp_path) == before


def test_wrong_url_is_explained(ns):
    assert "Is the server running" in run("ls", url=f"http://127.0.0.1:{free_port()}", status=1).stderr
    assert "not as tunecache does" in run("ls", url=f"{ns.server.url}/other", status=1).stderr
