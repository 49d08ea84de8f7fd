"""Rounds each stage's batch up, so that every worker and micro-batch gets equally many photos."""

from collections.abc import Callable

from nocrek.training.recipe import Recipe, changed

STAGES = ("optim", "scst")
"""The sections of a recipe that hold a batch size."""


def whole_batch(size: int, recipe: Recipe, stage: str) -> int:
    """Round `size` up to a multiple of the recipe's workers × that stage's accumulation."""
    parts: int = recipe.workers * getattr(recipe, stage).accumulation
    return size + -size % parts


def with_whole_batches(recipe: Recipe, say: Callable[[str], None] = lambda message: None) -> Recipe:
    for stage, runs in zip(STAGES, (not recipe.skips_stage_one, recipe.scst.epochs), strict=True):
        asked = getattr(recipe, stage).batch_size
        if runs and (size := whole_batch(asked, recipe, stage)) != asked:
            say(
                f"{stage}.batch_size is rounded up from {asked} to {size}, a multiple of workers × {stage}.accumulation"
            )
            recipe = changed(recipe, {f"{stage}.batch_size": size}, "the recipe")
    return recipe
