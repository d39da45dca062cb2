"""Reads an `--xla_dump_to` directory, a module or a key's HLO into the kernels that XLA would look up."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tunecache.client.path_arguments import STDIN, display_name, open_path
from tunecache.core import decoding
from tunecache.core.errors import InvalidInputError, TooLargeError, errors_at
from tunecache.core.keys import XLA, Key
from tunecache.core.limits import Limits
from tunecache.formats import other_files
from tunecache.hlo.model import Instruction, Module
from tunecache.hlo.origins import Origin, create_missing_origins
from tunecache.hlo.parser import parse_modules
from tunecache.hlo.scanner import Scanner
from tunecache.kinds.onednn import dump_json
from tunecache.kinds.xla import classic, module_keys, releases, tunables
from tunecache.kinds.xla.devices import device_of_spec
from tunecache.kinds.xla.module_keys import Kernel
from tunecache.kinds.xla.paths import TEXT_SUFFIXES
from tunecache.kinds.xla.releases import AUTOTUNER_STAGES, Flags

_ANY_STAGE = re.compile(r"before_optimizations|module_[0-9].*\.(?:before|after)_[^.]+\.txt\Z")
# A key starts with a fusion's body, or with the shape of a call.
_KEY_TEXT = re.compile(r"\s*+(?:\{[ \t]*+[\r\n]|\(*+\w++\[)")
# A file is binary if it has a control character before any string or comment.
_BINARY_START = re.compile(r'[^"/]{0,256}[\0-\x08\x0e-\x1b]')
_SPEC = "gpu_target_config.pbtxt"
_MODULE_NUMBER = re.compile(r"module_([0-9]+)\.")
_HOW_TO_DUMP = (
    "Compile for a GPU with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_pass_re=autotun' (JAX before 0.11.2 "
    "needs the second flag), and with JAX's compilation cache off."
)


@dataclass(frozen=True, slots=True)
class DumpedModule:
    """One module of a dump, with its kernels and what the dump says about its compilation."""

    path: Path
    name: str
    kernels: list[Kernel]
    device: str | None
    release: str | None  # The JAX release, if the dump identifies it.
    version: int | None  # The version of classic keys.
    kind: str | None  # The kind of the keys that XLA looks up.
    flag_disabling_lookups: str | None
    has_created_origins: bool = False  # This is true if the kernels' origins are not from the module's text.


@dataclass(frozen=True, slots=True)
class Dump:
    """The modules of a dump, and warnings about what it lacks."""

    modules: list[DumpedModule]
    warnings: list[str]
    is_partial: bool  # This is true if XLA is known to make lookups that these modules do not show.


def read_dump(
    path: Path,
    *,
    device: str | None,
    version: int | None,
    every_kernel: bool = False,
    create_origins: bool = False,
) -> Dump:
    """Read a dump. `device`, which is a name or a spec file, and `version` override what the dump says.

    With `create_origins`, a module that has no value origins gets them from its instructions' names.
    """
    if path != STDIN and path.is_dir():
        compilations, gaps = _compilations_in(path)
    else:
        compilations = [(path, _siblings(path))]
        gaps = []
    modules, warnings = [], []
    for file, siblings in compilations:
        flags = _flags(siblings)
        metadata = _module_metadata(file, siblings, flags, version)
        if device:
            chosen_device = _device_from_option(device, metadata.version)
            if metadata.device and chosen_device not in (
                metadata.device,
                classic.device_fingerprint(metadata.device),
            ):
                warnings.append(f"The dump was compiled for {metadata.device}, not for the given device.")
            metadata = replace(metadata, device=chosen_device)
        text = _read_hlo_text(file)
        if dump_json.is_json(text[: dump_json.START_BYTES].encode(errors="surrogateescape")):
            raise InvalidInputError(f"{file} is JSON, not HLO. Pass a oneDNN dump to key, show or explain.")
        if hlo := _key_hlo(file, text):
            modules.append(
                replace(metadata, name=file.name, kernels=[module_keys.kernel_of_key(hlo)], kind=XLA)
            )
            continue
        with _naming_errors(file):
            parsed = parse_modules(text, Limits())
        for module in parsed:
            origins = _created_origins(module) if create_origins else {}
            kernels = _kernels(module, flags, metadata.version, origins, every_kernel=every_kernel)
            modules.append(
                replace(metadata, name=module.name, kernels=kernels, has_created_origins=bool(origins))
            )
            gaps += _wrong_stage_warnings(file, module)
    # A compilation that fails writes no spec, but the job's other compilations may have written one.
    if len(devices := {module.device for module in modules} - {None}) == 1:
        modules = [replace(module, device=next(iter(devices))) for module in modules]
    return Dump(modules, list(dict.fromkeys(gaps + warnings)), is_partial=bool(gaps))


def read_key(path: Path, *, device: str | None, version: int | None) -> Key | None:
    """Return the key whose HLO the file holds, or None if it holds something else, such as a module."""
    if path == STDIN or not path.is_file() or not (hlo := _key_hlo(path, _read_hlo_text(path))):
        return None
    if device is None:
        raise InvalidInputError(f"{path} holds a key's HLO, which needs --device.")
    return Key(_device_from_option(device, version), hlo, version)


def _key_hlo(path: Path, text: str) -> str | None:
    """Return the HLO of a key, or None if `text` is not one.

    The text is taken byte for byte, except for the line endings and blanks that an editor may have added.
    """
    if not _KEY_TEXT.match(text):
        return None
    with _naming_errors(path):
        Scanner(text, Limits()).check_utf8(text, 0)
    return "\n".join(line.rstrip(" \t") for line in re.split(r"\r\n?|\n", text)).strip()


def _created_origins(module: Module) -> dict[Instruction, Origin]:
    # A fusion's parameters are named by the compiler and compute nothing, so nobody would search for them.
    origins = create_missing_origins(module)
    return {
        instruction: origin for instruction, origin in origins.items() if instruction.opcode != "parameter"
    }


def _kernels(
    module: Module,
    flags: Flags,
    version: int | None,
    created_origins: dict[Instruction, Origin],
    *,
    every_kernel: bool,
) -> list[Kernel]:
    if every_kernel:
        return [
            module_keys.kernel_of(instruction, Limits(), version, created_origins=created_origins)
            for instruction in tunables.kernels(module)
        ]
    return module_keys.tunable_kernels(
        module, Limits(), version, flags=flags, created_origins=created_origins
    )


def _compilations_in(directory: Path) -> tuple[list[tuple[Path, list[Path]]], list[str]]:
    """Return each module file with its compilation's files, and a warning for each missing GPU module."""
    groups: dict[tuple[Path, int, str], list[Path]] = defaultdict(list)
    for file in sorted(directory.rglob("*")):
        if not file.name.startswith(".") and file.is_file():
            groups[_compilation_id(file)].append(file)
    compilations, warnings = [], []
    for _, files in sorted(groups.items()):
        staged = next(filter(None, (_with_suffix(files, stage) for stage in AUTOTUNER_STAGES)), [])
        compilations += [(file, files) for file in staged]
        if not staged:
            warnings += [
                f"Left out {spec}: its module is not in the dump." for spec in _with_suffix(files, _SPEC)
            ]
    if not compilations:
        raise InvalidInputError(
            f"{directory} holds no module as the autotuner sees it (*{' or *'.join(AUTOTUNER_STAGES)}). "
            f"{_HOW_TO_DUMP}"
        )
    return compilations, warnings


def _compilation_id(file: Path) -> tuple[Path, int, str]:
    """Identify a file's compilation.

    Jobs that share a folder reuse the same module numbers, so the start of the module's name is included.
    """
    number = _MODULE_NUMBER.search(file.name)
    return (
        file.parent,
        int(number[1]) if number else -1,
        file.name[number.end() if number else 0 :].split(".")[0],
    )


def _siblings(file: Path) -> list[Path]:
    """Return the files that XLA wrote in the same compilation as `file`."""
    if not (_MODULE_NUMBER.search(file.name) and file.is_file()):
        return []
    return [
        sibling
        for sibling in sorted(file.parent.iterdir())
        if _compilation_id(sibling) == _compilation_id(file)
    ]


def _with_suffix(files: Sequence[Path], suffix: str) -> list[Path]:
    return [file for file in files if file.name.endswith(suffix)]


def _module_metadata(file: Path, siblings: Sequence[Path], flags: Flags, version: int | None) -> DumpedModule:
    """Return a module with no name or kernels yet, filled in from the compilation's other files."""
    release = releases.release_of(_flags(_with_suffix(siblings, ".config.pbtxt")))
    kind = releases.kind_of(flags, release.version if release else version)
    kind = kind or next((kind for stage, kind in AUTOTUNER_STAGES.items() if file.name.endswith(stage)), None)
    version = version or (release.version if release else None)
    device = next((_spec_device(spec, version) for spec in _with_suffix(siblings, _SPEC)), None)
    return DumpedModule(
        path=file,
        name="",
        kernels=[],
        device=device,
        release=release.jax if release else None,
        version=version,
        kind=kind,
        flag_disabling_lookups=releases.flag_disabling_lookups(flags, version),
    )


def _flags(siblings: Sequence[Path]) -> Flags:
    files = _with_suffix(siblings, ".debug_options") + _with_suffix(siblings, ".config.pbtxt")
    return releases.read_flags("\n".join(map(read_text, files)))


def _device_from_option(device: str, version: int | None) -> str:
    # Path.exists would fail on a long device name.
    if device.endswith(TEXT_SUFFIXES) or os.path.exists(device):  # noqa: PTH110
        device = _spec_device(Path(device), version)
    classic.check_key(Key(device, "hlo", version), Limits())
    return device


def _spec_device(spec: Path, version: int | None) -> str:
    with _naming_errors(spec):
        return device_of_spec(spec.read_bytes(), Limits(), version)


def _wrong_stage_warnings(file: Path, module: Module) -> list[str]:
    if file.name.endswith(tuple(AUTOTUNER_STAGES)):
        return []
    if module.attributes.get("is_scheduled") == "true" or _ANY_STAGE.search(file.name):
        return [
            f"{file} is not the module as the autotuner sees it, so XLA looks up other keys. {_HOW_TO_DUMP}"
        ]
    return []


def read_text(path: Path) -> str:
    with _naming_errors(path), open_path(path) as file:
        return decoding.decode(file.read())


def _read_hlo_text(path: Path) -> str:
    with _naming_errors(path), open_path(path) as file:
        data = file.read()
        other_files.refuse_other_module_forms(data)
        if archive := other_files.archive_format(data):
            raise InvalidInputError(f"this is {archive} data, not HLO text. Unpack it first.")
        text = decoding.decode(data)
        if _BINARY_START.match(text):
            raise InvalidInputError(f"this is a binary file, not HLO text. {_HOW_TO_DUMP}")
        return text


@contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    """Start the message of any error in the block with the file's name."""
    name = display_name(path)
    try:
        with errors_at(name):
            yield
    except OSError as error:
        raise InvalidInputError(f"{name}: {error.strerror}.") from None
    except MemoryError:
        raise TooLargeError(f"{name}: there is not enough memory to read this file.") from None
