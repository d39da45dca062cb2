"""Has vLLM's own compilation code start a toy model on the GPU, with its default passes."""

import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "inference/programs"))

import toy_engine

# Inductor then chooses a template for the toy's matrix product.
print(json.dumps(toy_engine.start(toy_engine.configure(max_autotune=True))))
