"""`run` and the plugins may be of different releases, so each must read the other's variables."""

import json

from tunecache.plugins.job_config import JobConfig, from_variables

FIELDS_OF_THE_FIRST_RELEASE = "url namespace timeout labels journal reachable epoch snapshot frozen warm"


def test_first_releases_variable_gets_no_field_that_it_would_refuse():
    config = JobConfig(url="http://host", frozen=True, address="@agent", devices=["gpu"])
    variables = config.to_variables()
    assert json.loads(variables["TUNECACHE_BRIEFING"]).keys() <= set(FIELDS_OF_THE_FIRST_RELEASE.split())
    assert from_variables(variables) == config


def test_field_of_another_release_is_ignored():
    variables = {"TUNECACHE_BRIEFING": '{"warm": true, "journal": "/slot/log"}', "TUNECACHE_AGENT": "{"}
    assert from_variables(variables) == JobConfig(warm=True)
