"""Has vLLM's own compilation code start the toy model of the tests."""

import os
import sys
from pathlib import Path

import measuring

os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_TARGET_DEVICE": sys.argv[1]}
sys.path.append(str(Path(__file__).parents[3] / "tests/inference/programs"))

import toy_engine
import vllm

config = toy_engine.configure()
report, seconds = measuring.timed(lambda: toy_engine.start(config))
measuring.report(
    release=f"vLLM {vllm.__version__}",
    compile_seconds=seconds,
    misses=report["compiles"],
    outputs=[report["output"]],
)
