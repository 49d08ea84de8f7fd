"""The Hungarian loss of NOC-REK's step 1 (equations 3 to 5)."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor


def pad_targets(
    targets: Sequence[int], regions: int, entries: int, ratio: float, rng: np.random.Generator
) -> list[int]:
    """The targets, plus random other entries in place of `ratio` of the "no object" padding."""
    kept = list(targets[:regions])
    # Rounded at random, so that the share is right on average however little padding there is.
    count = int(ratio * (regions - len(kept)) + rng.random())
    drawn = rng.choice(entries, min(entries, count + len(targets)), replace=False).tolist()
    return kept + [entry for entry in drawn if entry not in targets][:count]


def hungarian_loss(
    logits: Tensor, targets: Sequence[Sequence[int]], no_object_weight: float, present: Tensor | None = None
) -> Tensor:
    """Each photo's loss, for logits (photos, regions, entries + 1) whose last column is "no object".

    Regions that are not `present` (photos, regions) must come last, and count for nothing.
    The paper compares each target with the retrieved key, which has no gradient, and takes the log of a
    cosine, which can be negative. Here the region meets the target's key in a softmax, as in DETR.
    """
    log_probs = logits.log_softmax(-1)
    no_object = logits.shape[-1] - 1
    classes = np.full(logits.shape[:2], no_object)
    # A region that takes a target stops paying for "no object", so this matching minimises the loss itself.
    costs = (no_object_weight * log_probs[..., -1:] - log_probs).detach().cpu().numpy()
    present = logits.new_ones(logits.shape[:2], dtype=torch.bool) if present is None else present
    for photo, (wanted, real) in enumerate(zip(targets, present.sum(1).tolist(), strict=True)):
        regions, columns = linear_sum_assignment(costs[photo][:real, list(wanted)])
        classes[photo, regions] = np.asarray(wanted, dtype=int)[columns]
    matched = torch.from_numpy(classes).to(logits.device)
    weights = torch.where(matched == no_object, no_object_weight, 1.0) * present
    return -(weights * log_probs.gather(-1, matched[..., None])[..., 0]).sum(1) / present.sum(1)
