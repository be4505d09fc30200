"""cuDNN's attention against the plain one, on the first GPU: outputs, gradients and time."""

import jax
import jax.numpy as jnp
import numpy as np
from train_step import median_seconds

from bert_flax.model.attention import AttentionMask, attend


def measure(kernel, arrays, groups):
    def total(arrays):
        attended = attend(*arrays[:3], AttentionMask(groups), kernel, 0, None)
        return (attended * arrays[3] * (groups > 0)[..., None, None]).astype(jnp.float32).sum()

    gradient = jax.jit(jax.grad(total))
    return np.float32(gradient(arrays)), median_seconds(
        lambda: gradient(arrays).block_until_ready(), 30
    )


if __name__ == "__main__":
    for length in (128, 512):
        place, rows = np.arange(length), 32768 // length
        arrays = jax.random.normal(jax.random.key(0), (4, rows, length, 12, 64), jnp.bfloat16)
        padded = place < np.linspace(length // 2, length, rows)[:, None]
        packed = np.tile(1 + place // 50, (rows, 1))
        for name, groups in (("padded", padded), ("packed", packed)):
            (plain, slow), (fused, fast) = (measure(k, arrays, groups) for k in ("plain", "cudnn"))
            error = np.linalg.norm(fused - plain) / np.linalg.norm(plain)
            print(f"{name}, {length}: differs by {error:.2%}, {slow / fast:.2f} times as fast")
