"""Compiles programs that oracle.py does not have, and prints its report on them."""

import json
import sys

import oracle


def programs():
    import jax
    import jax.numpy as jnp
    from jax import lax

    def layer_norm(x, scale, w):
        centred = x - x.mean(-1, keepdims=True)
        return (centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale) @ w

    def recurrence(state, inputs, w):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h.sum(0)), state, inputs)

    def embedding_loss(table, tokens, w):
        return jax.nn.log_softmax(table[tokens] @ w)[:, 0].sum()

    def pooled_conv(x, w):
        y = lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return lax.reduce_window(jax.nn.relu(y), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID").sum()

    def ranking(x):
        return jnp.argmax(x, 1), jnp.cumsum(x, 1), jnp.sort(x, 1), jnp.cumsum(x.astype("bfloat16"), 0)

    def rearrange(x, y):
        joined = jnp.concatenate([x[::2, 3:35], y.T[::-1]], 0)
        return jnp.pad(joined, ((1, 2), (0, 3)), constant_values=-1.0) * jnp.arange(35)

    def noise(seed, x):
        return jnp.where(jax.random.bernoulli(jax.random.key(seed), 0.9, x.shape), x / 0.9, 0)

    def branches(which, a, b):
        return lax.switch(which, [lambda: a @ b, lambda: jnp.exp(a @ b.T), lambda: jnp.clip(a, -1, 1)])

    def precise(a, b, c):
        product = jnp.einsum("bij,bkj->bik", a, b, precision="highest")
        return lax.reduce_precision(product, 5, 10), c @ c.conj()

    def quantized(x, w, scale, cache, at):
        y = x @ (w.astype(x.dtype) * scale)
        return lax.dynamic_update_slice(cache, y, (at, 0)), lax.dynamic_slice(cache, (at, 0), (4, 256)) % 3

    def conv_block(x, depthwise, w, bias):
        axes = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(
            x,
            depthwise,
            (1, 1),
            "SAME",
            rhs_dilation=(2, 2),
            dimension_numbers=axes,
            feature_group_count=16,
        )
        return jax.nn.relu(lax.conv_transpose(y, w, (2, 2), "SAME") + bias).sum()

    def causal_attention(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True).sum()

    def experts(tokens, w, group_sizes):
        return lax.ragged_dot(tokens, w, group_sizes)

    def scaled_fp8(a, b, scale):
        return (a.astype(scale.dtype) * scale) @ b.astype(scale.dtype)

    f8, f32, f16, bf16, s32 = "float8_e4m3fn", "float32", "float16", "bfloat16", "int32"
    return {
        "layer_norm": (layer_norm, [((256, 512), bf16), ((512,), bf16), ((512, 128), bf16)]),
        "recurrence": (recurrence, [((64, 128), f32), ((6, 64, 128), f32), ((128, 128), f32)]),
        "embedding": (jax.grad(embedding_loss, (0, 2)), [((500, 64), f32), ((128,), s32), ((64, 96), f32)]),
        "pooled_conv": (jax.grad(pooled_conv, (0, 1)), [((4, 32, 32, 8), f16), ((3, 3, 8, 16), f16)]),
        "ranking": (ranking, [((32, 200), f32)]),
        "rearrange": (rearrange, [((64, 48), f32), ((32, 40), f32)]),
        "noise": (noise, [((), "uint32"), ((128, 64), bf16)]),
        "branches": (branches, [((), s32), ((256, 256), f16), ((256, 256), f16)]),
        "precise": (precise, [((4, 128, 64), f32), ((4, 96, 64), f32), ((64, 64), "complex64")]),
        "quantized": (
            quantized,
            [((64, 512), bf16), ((512, 256), "int8"), ((256,), bf16), ((512, 256), bf16), ((), s32)],
        ),
        "conv_block": (
            jax.value_and_grad(conv_block, (1, 2)),
            [((4, 16, 16, 16), f16), ((3, 3, 1, 16), f16), ((3, 3, 16, 32), f16), ((32,), f16)],
        ),
        "causal_attention": (jax.grad(causal_attention), [((2, 128, 4, 64), bf16)] * 3),
        "experts": (experts, [((256, 128), bf16), ((4, 128, 64), bf16), ((4,), s32)]),
        "scaled_fp8": (scaled_fp8, [((256, 128), f8), ((128, 256), f8), ((), bf16)]),
    }


if __name__ == "__main__":
    oracle.programs = programs
    json.dump(oracle.run(sys.argv[1:])["programs"], sys.stdout)
