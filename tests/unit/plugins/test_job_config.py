"""A job's settings reach its processes through one variable."""

from tunecache.plugins.protocol.job_config import JobConfig, from_variables


def test_config_survives_the_environment():
    config = JobConfig(url="http://host", frozen=True, address="/agent.sock", devices=["gpu"])
    assert from_variables(config.to_variables()) == config


def test_damaged_variable_counts_as_none():
    assert from_variables({"TUNECACHE_AGENT": "{"}) == from_variables({}) == JobConfig()
