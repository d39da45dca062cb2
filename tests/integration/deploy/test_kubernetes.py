import httpx
import yaml

from tests.support.processes import ROOT
from tests.support.server import Server


def test_manifest_starts_a_server_whose_probes_pass_and_which_writes_no_file(postgres):
    deployment, service, account, budget = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    pod = deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert (
        service["spec"]["selector"] == budget["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    )
    assert container["args"][0] == "serve"
    assert pod["spec"]["serviceAccountName"] == account["metadata"]["name"]
    required = {"database_url": postgres.new_database(), "artifact_url": ""}
    assert [variable["name"] for variable in container["env"]] == [
        f"TUNECACHE_{name.upper()}" for name in required
    ]
    with Server(*container["args"][1:], **required, admin_token="secret") as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            response = httpx.get(
                server.url + container[probe]["httpGet"]["path"], headers={"Host": "pod.example"}
            )
            assert response.status_code == 200
        assert [path.name for path in server.folder.iterdir()] == ["log"]
