"""Call XLA's own file functions inside the pip CUDA plugin, with no GPU.

The plugin keeps its symbol table, so a function's address is the library's base
plus the offset that `nm` lists. This works only on Linux x86-64 and depends on C++
signatures, which were checked with jax-cuda13-pjrt 0.10.2, 0.11.2, 0.12.1 and 0.12.2. Use it in
a short-lived process, because nothing is freed. It does not import jax.
"""

import ctypes as C
import struct
import subprocess
import sysconfig
from pathlib import Path

PATH = str(next(Path(sysconfig.get_path("purelib")).glob("jax_plugins/xla_cuda*/xla_cuda_plugin.so")))
_SYMBOLS = subprocess.run(
    f"nm '{PATH}' | grep -E 'Autotune|Fingerprint|DirectoryStore|InMemoryStore|WithName"
    "|BackendConfig|HloModuleConfig|TextFormat|ToStringSlow|GetPjrtApi' | c++filt",
    shell=True,
    check=True,
    capture_output=True,
    text=True,
).stdout
_LIBCXX = "std::__1::" in _SYMBOLS
_TABLE = [
    (line[19:].replace("[abi:cxx11]", "").replace("std::__1::", "std::"), int(line[:16], 16))
    for line in _SYMBOLS.splitlines()
    if line[17] in "tT" and "cold" not in line
]
_LIB = C.CDLL(PATH)
_BASE = C.cast(_LIB.GetPjrtApi, C.c_void_p).value - next(
    offset for name, offset in _TABLE if name.startswith("GetPjrtApi")
)


def _call(signature, *args, returns=C.c_void_p):
    """Call a C++ function. A str is passed as a string_view, and any other argument as one word."""
    address = _BASE + next(offset for name, offset in _TABLE if signature in name[: len(signature) + 24])
    words = []
    for arg in args:
        if isinstance(arg, str):
            data = arg.encode()
            view = [C.c_size_t(len(data)), C.c_char_p(data)]
            words += view[::-1] if _LIBCXX else view
        else:
            words.append(C.c_void_p(arg if isinstance(arg, int) else C.addressof(arg)))
    return C.CFUNCTYPE(returns, *map(type, words))(address)(*words)


def _memory():
    return C.create_string_buffer(1 << 16)


def _string(memory):
    first, size, third = struct.unpack_from("QQQ", memory)
    if not _LIBCXX:
        return C.string_at(first, size).decode()
    if first & 1:
        return C.string_at(third, size).decode()
    return memory.raw[1 : 1 + (first & 0xFF) // 2].decode()


def _checked(signature, *args):
    """Call a function that returns Status or StatusOr, and return the memory that holds the result."""
    out = _memory()
    _call(signature, out, *args)
    (status,) = struct.unpack_from("Q", out)
    if status != 1:
        text = _memory()
        _call("::Status::ToStringSlow(", text, status, 0)
        raise ValueError(_string(text))
    return out


def _message(constructor, text):
    message = _memory()
    _call(constructor + "(google::protobuf::Arena*)", message, 0)
    if not _call("google::protobuf::TextFormat::ParseFromString(", text, message, returns=C.c_bool):
        raise ValueError("XLA's text parser refused the message")
    return message
