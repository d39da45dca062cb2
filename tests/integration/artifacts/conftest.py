import pytest

from tests.support.artifacts import ArtifactClient, artifact_server


@pytest.fixture(scope="session")
def server(new_storage, tmp_path_factory):
    """A server on each kind of database, whose namespaces hold up to 12 MiB of artifacts."""
    folder = tmp_path_factory.mktemp("blobs")
    with artifact_server(**new_storage(), artifact_url=folder, artifact_bytes=12 << 20) as running:
        yield running


@pytest.fixture
def job(ns):
    return ArtifactClient(ns)
