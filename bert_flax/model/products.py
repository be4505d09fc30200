"""Matrix products with float32 or bfloat16 factors and a float32 result.

On a CPU, XLA's fast kernels take no transposed left factor. In bfloat16 they take neither factor
transposed, and no other mix of types. JAX's own gradient breaks these rules, so it is written out.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float


def cpu_product(
    factors: Any,
    x: Float[Array, "*batch inputs"],
    kernel: Float[Array, "inputs outputs"],
    *_: object,
    **__: object,
) -> Float[Array, "*batch outputs"]:
    """`x @ kernel`, as `nn.Dense`'s `dot_general`. Its other arguments are always the same."""
    return _product(factors, x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(factors: Any, x: Array, kernel: Array) -> Array:
    return _forward(factors, x, kernel)[0]


def _forward(factors: Any, x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x = x.astype(factors)
    kernel = kernel.astype(factors)
    return _dot(x, kernel), (x, kernel)


def _backward(factors: Any, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    gradient = gradient.astype(factors)
    if factors == jnp.float32:
        d_x = _dot(gradient, kernel.T)
    else:  # the other way round: activations are less to copy than a kernel
        d_x = transposed(_row_major(_dot(kernel, transposed(gradient))))
    return d_x, _row_major(_dot(transposed(x), gradient))


def transposed(matrix: Array) -> Array:
    return _row_major(_row_major(matrix).T)


def _row_major(matrix: Array) -> Array:
    """Keeps XLA from folding a transpose into the product beside it."""
    return with_layout_constraint(matrix, Layout((0, 1)))


def _dot(left: Array, right: Array) -> Array:
    return jnp.dot(left, right, preferred_element_type=jnp.float32)


_product.defvjp(_forward, _backward)


@jax.custom_vjp
def wide_product(x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]) -> Array:
    """For accelerators. With JAX's own gradient, a GPU would multiply in float32 going back."""
    return _dot(x, kernel)


def _wide_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    gradient = gradient.astype(x.dtype)
    return gradient @ kernel.T, x.T @ gradient


wide_product.defvjp(lambda x, kernel: (_dot(x, kernel), (x, kernel)), _wide_backward)
