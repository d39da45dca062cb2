"""The `key` command."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tunecache.cli import onednn, options, output
from tunecache.core import gpu_models
from tunecache.core.keys import MAX_VERSION, Key

if TYPE_CHECKING:
    from tunecache.client.analysis.dumps import DumpedModule

_KEY_HEADING_WIDTHS = (8,)
_FIELD_WIDTHS = (0, 11)  # An empty first column indents the row.


def _warn_if_model(device: str) -> str:
    """Other commands take a GPU model, but here the text goes into the key. Any text is a valid device."""
    if any(gpu_models.matches(device, model) for model in gpu_models.MODELS_BY_SPEC.values()):
        output.note(
            f"{device} is a GPU model, but XLA's keys hold a device string, so they will not match. "
            "Pass the string that `tunecache show` prints, or a GPU spec file."
        )
    return device


device_option = options.single(
    "--device",
    type=_warn_if_model,
    metavar="NAME|FILE",
    help="A device string or a GPU spec file. The default is the dump's device, or this CPU for oneDNN.",
)
toolchain_option = click.option(
    "--toolchain",
    metavar="TAG",
    help="The job's toolchain. Fingerprint variants with this tag are preferred.",
)
version_option = options.single(
    "--version",
    type=click.IntRange(1, MAX_VERSION),
    metavar="N",
    help="The key version of the XLA release. The default is taken from the dump.",
)


@click.command()
@click.argument("module", type=options.parse_path)
@device_option
@version_option
@click.option(
    "--all",
    "every_kernel",
    is_flag=True,
    help="Also show the fusions and custom calls that XLA does not tune.",
)
@onednn.setup_options
@options.as_json
def key(
    module: Path, device: str | None, version: int | None, every_kernel: bool, as_json: bool, **setup: Any
) -> None:
    """Print the keys that XLA looks up for a module, or the key of a oneDNN graph.

    MODULE is a file that holds a module, a key's HLO or a oneDNN Graph dump. It may also be - for standard
    input, or an --xla_dump_to directory. The command needs no server.
    """
    if graph_key := onednn.read_key(module, device, setup, version=version, all=every_kernel):
        _print_key(graph_key, as_json)
        return
    from tunecache.client.analysis.dumps import read_dump

    dump = read_dump(module, device=device, version=version, every_kernel=every_kernel)
    reports = [_report(dumped) for dumped in dump.modules]
    if as_json:
        output.print_json({"modules": reports, "warnings": dump.warnings})
        return
    for report in reports:
        _print(report)
    for warning in dump.warnings:
        output.note(warning)
    if not any(dumped.kernels for dumped in dump.modules):
        hint = "" if every_kernel else " --all shows the other fusions and custom calls."
        output.note(f"XLA tunes nothing in this input. It creates tunable kernels while optimizing.{hint}")
    elif not all(dumped.device and dumped.version for dumped in dump.modules):
        output.note("A digest needs both --device and --version.")


def module_fields(module: "DumpedModule") -> dict[str, Any]:
    from tunecache.kinds.xla.module_keys import fingerprint_of_device

    return {
        "name": module.name,
        "path": str(module.path),
        "device": module.device,
        "device_fingerprint": module.device and fingerprint_of_device(module.device),
        "release": module.release,
        "version": module.version,
        "kind": module.kind,
    }


def _report(module: "DumpedModule") -> dict[str, Any]:
    from tunecache.kinds.xla.module_keys import kernel_fields

    instructions = [kernel_fields(kernel, module.device, module.version) for kernel in module.kernels]
    return {**module_fields(module), "instructions": instructions}


def _print(report: dict[str, Any]) -> None:
    count = output.pluralize(len(report["instructions"]), "instruction", "instructions")
    output.echo(f"Module {report['name']}: {count}")
    if report["device"]:
        _print_field("device", f"{report['device']} ({report['device_fingerprint']})")
    _print_field("version", report["version"])
    for instruction in report["instructions"]:
        output.echo(f"\n{instruction['name']} ({output.one_line(instruction['category'])})")
        for op_name in instruction["op_names"]:
            _print_field("op_name", op_name)
        for origin in instruction["origins"]:
            _print_field("origin", origin)
        for name in ("digest", "fingerprint", "uncertain"):
            _print_field(name, instruction[name])
        if instruction["hlo"]:
            output.echo(textwrap.indent(instruction["hlo"], "  "))
    output.echo("")


def _print_key(key: Key, as_json: bool) -> None:
    fields = {"digest": key.digest, "kind": key.kind, "device": key.device, "version": key.version}
    if as_json:
        output.print_json({**fields, "hlo": key.hlo})
        return
    for name, value in fields.items():
        output.echo(output.format_row((name, output.one_line(str(value))), _KEY_HEADING_WIDTHS))
    output.echo(output.format_row(("hlo", key.hlo), _KEY_HEADING_WIDTHS))


def _print_field(name: str, value: object) -> None:
    if value:
        output.echo(output.format_row(("", name, output.one_line(str(value))), _FIELD_WIDTHS))
