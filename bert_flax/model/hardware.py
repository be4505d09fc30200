"""What each kind of device can do."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from bert_flax.model.attention import Kernel
from bert_flax.model.blocks import Compute


@dataclasses.dataclass(frozen=True)
class Core:
    """One JAX device of a TPU. On v2 and v3 that is half a chip."""

    flops: float  # Google's peak for dense bfloat16
    memory: float  # GiB that the compiler lets a program use
    kernel: Kernel


CORES = {
    "TPU v2": Core(23e12, 7.48, "plain"),  # Pallas refuses bfloat16 before v4
    "TPU v3": Core(61.5e12, 15.48, "plain"),
    "TPU v4": Core(275e12, 30.75, "pallas"),
    "TPU v5 lite": Core(197e12, 15.75, "pallas"),
    "TPU v5": Core(459e12, 95.0, "pallas"),
    "TPU v6 lite": Core(920e12, 31.25, "pallas"),
}
_AMPERE, _HOPPER = 8.0, 9.0  # compute capabilities
# NVIDIA's peaks for dense bfloat16.
_GPU_FLOPS = {
    "NVIDIA L4": 121e12,
    "NVIDIA A100-SXM4-40GB": 312e12,
    "NVIDIA A100-SXM4-80GB": 312e12,
    "NVIDIA H100 80GB HBM3": 989e12,
    "NVIDIA H200": 989e12,
}


def peak_flops(device: Any) -> float | None:
    core = CORES.get(device.device_kind)
    return core.flops if core else _GPU_FLOPS.get(device.device_kind)


def choose_compute(
    device: Any, precision: str = "auto", *, fused: bool | None = False, remat: bool = False
) -> Compute:
    """With `fused` as None, attention is fused where that is known to work and to be faster."""
    is_gpu = device.platform == "gpu"
    capability = float(getattr(device, "compute_capability", 0)) if is_gpu else 0
    modern_gpu = capability >= _AMPERE
    if fused is None:
        fused = not is_gpu or capability == _HOPPER
    if precision == "auto":
        precision = "bfloat16" if device.platform == "tpu" or modern_gpu else "float32"
    if device.platform == "cpu":
        return Compute(remat=remat, factors=getattr(jnp, precision))
    kernel: Kernel = "plain"
    if fused and precision == "bfloat16":
        if core := CORES.get(device.device_kind):
            kernel = core.kernel
        elif modern_gpu:
            kernel = "cudnn"
    return Compute(jnp.dtype(precision), kernel, remat, remat_activation=is_gpu)
