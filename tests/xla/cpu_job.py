"""Compiles and runs a training step on the CPU, once for each argument, and prints a line of JSON for each.

An argument is Python code that runs first, such as an assignment to XLA_FLAGS. Each runs in a fork, so it has
a backend of its own and does not pay for importing JAX.
"""

import json
import os
import sys
import traceback

import jax
import jax.numpy as jnp
import numpy as np

called_back = []


def loss(weights, inputs):
    for layer in weights:
        inputs = jax.nn.gelu(inputs @ layer)
    return jnp.mean(after_layers(inputs) ** 2)


def after_layers(outputs):
    return outputs


def with_callback(outputs):
    jax.debug.callback(called_back.append, outputs[0, 0])
    return outputs


def with_inspection(outputs):
    jax.debug.inspect_array_sharding(outputs, callback=lambda _: None)
    return outputs


def step(weights, inputs):
    value, gradients = jax.value_and_grad(loss)(weights, inputs)
    return value, [layer - 0.1 * gradient for layer, gradient in zip(weights, gradients, strict=True)]


def join(port, rank):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    jax.devices()  # This waits for the other rank too.


def train(devices=None):
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    random = np.random.default_rng(0)
    *weights, inputs = random.normal(size=(3, 8, 8)).astype("float32")
    mesh = jax.sharding.Mesh(devices or jax.devices(), ["rows"])
    rows, whole = (jax.NamedSharding(mesh, jax.P(*axes)) for axes in (["rows"], []))

    def place(array, sharding):
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    arguments = [place(layer, whole) for layer in weights], place(inputs, rows)
    compiled = jax.jit(step, out_shardings=whole).lower(*arguments).compile()
    is_loaded = "/jax/compilation_cache/cache_hits" in events
    value, updated = compiled(*arguments)
    output = [float(value), np.asarray(updated[0]).tobytes().hex()]
    jax.effects_barrier()
    return {"loaded": is_loaded, "output": [*output, *map(float, called_back)]}


for code in sys.argv[1:]:
    if child := os.fork():
        if os.waitpid(child, 0)[1]:
            sys.exit(1)
        continue
    try:
        exec(code)
        print(json.dumps(train()), flush=True)
        jax.distributed.shutdown()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
