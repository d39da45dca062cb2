"""Compiles a small transformer's training step with JAX, and runs it once."""

import jax
import jax.numpy as jnp
import measuring
import numpy as np

_WORDS, _TOKENS, _WIDTH, _HEADS, _LAYERS = 512, 64, 128, 4, 4


def normalize(x: jax.Array) -> jax.Array:
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def loss_of(weights: dict, tokens: jax.Array) -> jax.Array:
    x = weights["embedding"][tokens]
    for project, combine, widen, narrow in weights["layers"]:
        heads = (normalize(x) @ project).reshape(*tokens.shape, 3 * _HEADS, -1)
        attended = jax.nn.dot_product_attention(*jnp.split(heads, 3, axis=2), is_causal=True)
        x += attended.reshape(x.shape) @ combine
        x += jax.nn.gelu(normalize(x) @ widen) @ narrow
    scores = jax.nn.log_softmax(normalize(x) @ weights["embedding"].T)
    return -jnp.take_along_axis(scores, jnp.roll(tokens, -1, 1)[..., None], -1).mean()


def step(weights: dict, tokens: jax.Array) -> tuple[jax.Array, dict]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, tokens)
    return loss, jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients)


def matrix(rows: int, columns: int) -> np.ndarray:
    return random.normal(0, 0.05, (rows, columns)).astype(np.float32)


# NumPy makes the inputs, so that the step is the only compile.
random = np.random.default_rng(0)
shapes = [(_WIDTH, 3 * _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 4 * _WIDTH), (4 * _WIDTH, _WIDTH)]
layers = [[matrix(*shape) for shape in shapes] for _ in range(_LAYERS)]
tokens = random.integers(_WORDS, size=(4, _TOKENS), dtype=np.int32)
inputs = jax.block_until_ready(
    jax.device_put(({"embedding": matrix(_WORDS, _WIDTH), "layers": layers}, tokens))
)
lowered = jax.jit(step).lower(*inputs)

events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
executable, seconds = measuring.timed(lowered.compile)
measuring.report(
    release=f"JAX {jax.__version__}",
    compile_seconds=seconds,
    misses=0 if "/jax/compilation_cache/cache_hits" in events else 1,
    outputs=[measuring.sample(np.asarray(output)) for output in jax.tree.leaves(executable(*inputs))],
)
