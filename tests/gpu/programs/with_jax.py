"""Compiles and runs a training step with matmuls and a convolution, and prints the configs that XLA chose."""

import json
import re
import time

import jax
import jax.numpy as jnp
import numpy as np

WIDTH = 1024


def loss(weights, images):
    features = jax.lax.conv_general_dilated(
        images, weights["filter"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    hidden = jax.nn.gelu(features.reshape(-1, 1024) @ weights["up"])
    scores = jax.nn.softmax(hidden @ hidden.T / WIDTH)
    return jnp.mean(((scores @ hidden) @ weights["down"]).astype(jnp.float32) ** 2)


device = jax.devices()[0]
shapes = {"filter": (3, 3, 32, 64), "up": (1024, WIDTH), "down": (WIDTH, 512)}
# These are made with NumPy, so that the training step is the only compile.
weights = {name: np.full(shape, 0.01, jnp.bfloat16) for name, shape in shapes.items()}
images = np.ones((16, 32, 32, 32), jnp.bfloat16)
on_gpu = jax.sharding.NamedSharding(jax.sharding.Mesh([device], ["x"]), jax.sharding.PartitionSpec())
lowered = jax.jit(jax.value_and_grad(loss), in_shardings=on_gpu).lower(weights, images)
started = time.monotonic()
compiled = lowered.compile()
seconds = time.monotonic() - started
value, _ = compiled(weights, images)
assert np.isfinite(float(value))
configs = sorted(re.findall(r"backend_config=(\{.*\})", compiled.as_text()))
print(json.dumps({"chosen": configs, "seconds": seconds, "gpu": device.device_kind}))
