"""What a sampler lays out: examples before they are masked."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int


class Rows(NamedTuple):
    ids: Int[np.ndarray, "batch length"]
    segments: Int[np.ndarray, "batch length"]
    groups: Bool[np.ndarray, "batch length"] | Int[np.ndarray, "batch length"]
    is_text: Bool[np.ndarray, "batch length"]
    is_random: Int[np.ndarray, "batch"]
