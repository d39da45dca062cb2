from pathlib import Path

from tunecache.cli.doctor_checks import file_system_of


def test_file_system_is_that_of_the_deepest_mount():
    mounts = "/dev/a / ext4 rw 0 0\nhost:/h /home\\040s nfs4 rw 0 0\n/dev/b /home\\040s/local xfs rw 0 0\n"
    paths = ("/home s/me", "/home s/local/x", "/home sx")
    assert [file_system_of(Path(path), mounts) for path in paths] == ["nfs4", "xfs", "ext4"]
