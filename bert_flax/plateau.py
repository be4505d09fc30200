"""When a learning rate is lowered, by the rule of PyTorch's `ReduceLROnPlateau`."""

from collections.abc import Sequence


def count_plateaus(scores: Sequence[float], patience: int, threshold: float = 0) -> int:
    """How often more than `patience` scores in a row have failed to beat the best score.

    To beat it, a score must be higher by more than `threshold`, a share of the best.
    """
    best, waited, plateaus = None, 0, 0
    for score in scores:
        if best is None or score > best + threshold * abs(best):
            best, waited = score, 0
        elif (waited := waited + 1) > patience:
            plateaus, waited = plateaus + 1, 0
    return plateaus
