"""Has XLA's own code write a results file's entries to the directory and the dump that XLA_FLAGS name."""

import json
import os
import shlex
import sys
from pathlib import Path

import native

flags = dict(flag.partition("=")[::2] for flag in shlex.split(os.environ["XLA_FLAGS"]))
directory, dump = (
    flags["--xla_gpu_per_fusion_autotune_cache_dir"],
    flags["--xla_gpu_dump_autotune_results_to"],
)
source = Path(sys.argv[1])
if source.suffix == ".json":
    for entry in json.loads(source.read_text()):
        native.add_result(entry["device"], entry["hlo"], entry["version"], entry["result"], directory)
    native.dump_results(dump)
else:
    for entry in source.read_text().split("entries {")[1:]:
        native.write_new_entry(directory, entry.rstrip().removesuffix("}"))
    native.load_new(str(source))
    # In this format, the caller of this function is what resolves the prefix.
    native.dump_new(dump.replace("TEST_UNDECLARED_OUTPUTS_DIR", os.environ["TEST_UNDECLARED_OUTPUTS_DIR"]))
