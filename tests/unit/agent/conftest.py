import pytest

from tunecache.agent.command import Command
from tunecache.agent.job import Job
from tunecache.agent.local.feeds import Feeds
from tunecache.agent.local.state import LocalState
from tunecache.agent.messages import Messages
from tunecache.agent.parts import Parts
from tunecache.agent.remote import Remote
from tunecache.agent.xla.flags import UserFlags
from tunecache.plugins.protocol.job_config import JobConfig


@pytest.fixture
def new_job(tmp_path, monkeypatch):
    """A function that returns the parts of an offline job, on one machine that last saw `epoch`."""
    monkeypatch.setenv("TUNECACHE_DIR", str(tmp_path))

    def start(token="token", epoch="first", **options):
        config = JobConfig(url="http://127.0.0.1:1", offline=True, **options)
        messages = Messages(print, strict=False)
        local, remote = LocalState("namespace", 1, messages.warn), Remote(config, token, messages)
        remote.epoch = epoch
        job = Job.begin(config, Command("program"), UserFlags({}), remote)
        return Parts.around(job, messages, local, remote, Feeds(config, local, remote, None))

    return start
