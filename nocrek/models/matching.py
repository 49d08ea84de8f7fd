"""The Hungarian loss of NOC-REK's step 1 (equations 3 to 5)."""

from collections.abc import Callable, Sequence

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


def deferred_hungarian_loss(
    logits: Tensor, targets: Sequence[Sequence[int]], no_object_weight: float, present: Tensor | None = None
) -> Callable[[], Tensor]:
    """Each photo's loss, for logits (photos, regions, entries + 1) whose last column is "no object".

    The matching waits for the call, so that a GPU can be given other work first.
    Regions that are not `present` (photos, regions) must come last, and count for nothing.
    The paper compares each target with the retrieved key, which has no gradient, and takes the log of a
    cosine, which can be negative. Here the region meets the target's key in a softmax, as in DETR.
    """
    log_probs = logits.log_softmax(-1)
    no_object = logits.shape[-1] - 1
    present = logits.new_ones(logits.shape[:2], dtype=torch.bool) if present is None else present
    wanted = np.full((len(targets), max(map(len, targets))), no_object)
    for photo, rows in enumerate(targets):
        wanted[photo, : len(rows)] = rows
    columns = torch.from_numpy(wanted).to(logits.device)[:, None].expand(-1, logits.shape[1], -1)
    # A region that takes a target stops paying for "no object", so this matching minimises the loss itself.
    costs = (no_object_weight * log_probs[..., -1:] - log_probs.gather(-1, columns)).detach().cpu().numpy()
    counts = present.sum(1).tolist()

    def losses() -> Tensor:
        classes = np.full(logits.shape[:2], no_object)
        for photo, rows in enumerate(targets):
            regions, places = linear_sum_assignment(costs[photo, : counts[photo], : len(rows)])
            classes[photo, regions] = wanted[photo, places]
        matched = torch.from_numpy(classes).to(logits.device)
        weights = torch.where(matched == no_object, no_object_weight, 1.0) * present
        return -(weights * log_probs.gather(-1, matched[..., None])[..., 0]).sum(1) / present.sum(1)

    return losses
