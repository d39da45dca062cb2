"""Makes a certificate for a test's own server."""

import shutil
import subprocess


def self_signed(process):
    """Write a certificate for 127.0.0.1 into the folder of a `Process`, and return it with its key."""
    certificate, key = process.folder / "server.crt", process.folder / "server.key"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    if process.as_user:
        shutil.chown(key, process.as_user["user"])
    return certificate, key
