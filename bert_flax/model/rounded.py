"""A dense layer's product with bfloat16 factors and a float32 result, forwards and backwards.

XLA uses a CPU's bfloat16 instructions for no other mix of types, and only if neither factor is
transposed. JAX's own gradient breaks both rules, so the gradient is written out.
"""

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float


def rounded_product(
    x: Float[Array, "*batch inputs"],
    kernel: Float[Array, "inputs outputs"],
    *_: object,
    **__: object,
) -> Float[Array, "*batch outputs"]:
    """`x @ kernel`, as `nn.Dense`'s `dot_general`. Its other arguments are always the same."""
    return _product(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _product(x: Array, kernel: Array) -> Array:
    return _forward(x, kernel)[0]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return _dot(x, kernel), (x, kernel)


def _backward(factors: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (x, kernel), gradient = factors, gradient.astype(jnp.bfloat16)
    # `gradient @ kernel.T`, the other way round: activations are less to copy than a kernel.
    d_x = transposed(_row_major(_dot(kernel, transposed(gradient))))
    return d_x, _dot(transposed(x), gradient)


def transposed(matrix: Array) -> Array:
    return _row_major(matrix.T)


def _row_major(matrix: Array) -> Array:
    """Keeps XLA from folding a transpose into the product beside it."""
    return with_layout_constraint(matrix, Layout((0, 1)))


def _dot(left: Array, right: Array) -> Array:
    return jnp.dot(left, right, preferred_element_type=jnp.float32)


_product.defvjp(_forward, _backward)
