"""Encodes the files of an XLA cache directory as one string, which the ranks of a job pass to each other."""

import base64
import json
import zlib
from collections.abc import Mapping


def pack(files: Mapping[str, bytes]) -> str:
    # Latin-1 maps each byte to one character, and compresses better than base64.
    text = json.dumps({name: content.decode("latin-1") for name, content in files.items()})
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(packed: str) -> dict[str, bytes]:
    texts = json.loads(zlib.decompress(base64.b64decode(packed)))
    for name in texts:
        if {"", ".", ".."} & set(name.split("/")):
            raise ValueError(f"the file name {name!r} would leave the cache directory")
    return {name: text.encode("latin-1") for name, text in texts.items()}
