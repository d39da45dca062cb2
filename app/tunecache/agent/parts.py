"""The parts of an agent that both XLA's side and the other frameworks' side use."""

from dataclasses import dataclass, field

from tunecache.agent.descendants import Descendants
from tunecache.agent.job import Job, StartEpochs
from tunecache.agent.local.feeds import Feeds
from tunecache.agent.local.state import LocalState
from tunecache.agent.messages import Messages
from tunecache.agent.remote import Remote
from tunecache.agent.report.artifact_usage import ArtifactUsage
from tunecache.agent.report.usage import Usage
from tunecache.agent.unshared import Unshared
from tunecache.agent.uploads import Uploader
from tunecache.agent.xla.activity import XlaActivity


@dataclass(frozen=True, slots=True)
class Parts:
    """One job's view of the server, of the machine and of its own work."""

    job: Job
    messages: Messages
    local: LocalState
    remote: Remote
    feeds: Feeds
    epochs: StartEpochs
    uploader: Uploader
    unshared: Unshared
    usage: Usage = field(default_factory=Usage)
    artifact_usage: ArtifactUsage = field(default_factory=ArtifactUsage)
    xla_activity: XlaActivity = field(default_factory=XlaActivity)
    descendants: Descendants = field(default_factory=Descendants)

    @classmethod
    def around(cls, job: Job, messages: Messages, local: LocalState, remote: Remote, feeds: Feeds) -> "Parts":
        """Add the parts that depend on when the job began."""
        epochs = StartEpochs(remote)
        uploader = Uploader(job, local, remote, epochs, messages)
        unshared = Unshared(job, local.database, remote, epochs, messages)
        return cls(job, messages, local, remote, feeds, epochs, uploader, unshared)
