"""From model inputs to each image's outcome."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kit.cases.case import Case
from kit.models.cascade import PendingImage
from kit.models.loaded import LoadedModels
from kit.results.outcome import Outcome, left_out
from kit.stages.batches import Batch
from kit.system.arrays import wait_for_gpu
from kit.system.errors import InputError
from kit.system.overlap import BUSY

Scored = tuple[Any, Case, Outcome]
"""An image's table, its case and its outcome."""


def score_batches(
    batches: Iterable[Batch], models: LoadedModels, *, early_stop: bool
) -> Iterator[list[Scored]]:
    """Every image once, as soon as it is decided, which may be some batches later."""
    limit = models.limit
    cascade, names = models.cascade(early_stop=early_stop)
    for batch in batches:
        _check_recipes(batch, models)
        if batch.on_gpu and batch.was_opened:  # The runners have streams of their own.
            wait_for_gpu()
        done, pending = _sorted_out(batch, models.ensemble.views)
        with BUSY("score"):
            if models.limit != limit:
                done += _scored(cascade.finish(), names)
                limit = models.limit
                cascade, names = models.cascade(early_stop=early_stop)
            done += _scored(cascade.add(pending), names)
        yield done
    with BUSY("score"):
        done = _scored(cascade.finish(), names)
    yield done


def _check_recipes(batch: Batch, models: LoadedModels) -> None:
    if not batch.recipes:
        raise InputError("these images are only decoded; pass them through prepare_images first")
    for wanted in models.ensemble.recipes:
        if wanted not in batch.recipes:
            differences = batch.recipes[0].differences(wanted).items()
            listed = ", ".join(f"{key} {given} and not {own}" for key, (given, own) in differences)
            raise InputError(
                f"the images were not prepared by the models' recipe ({listed}); prepare them with "
                "models.recipe, or give load_models the recipe that you mean"
            )


def _sorted_out(batch: Batch, views: Sequence[str]) -> tuple[list[Scored], list[PendingImage]]:
    """The images that no model needs to see, and the others."""
    done, pending = [], []
    for image in batch.images:
        if skipped := left_out(image.case, views):
            done.append((batch.table, image.case, skipped))
        elif image.ok:
            pending.append(PendingImage((batch.table, image.case, image.outcome), image.inputs))
        else:
            done.append((batch.table, image.case, image.outcome))
    return done, pending


def _scored(images: Sequence[PendingImage], members: tuple[str, ...]) -> list[Scored]:
    scored = []
    for image in images:
        table, case, outcome = image.key
        outcome = replace(
            outcome,
            status="failed" if image.failure else "scored",
            reason=image.failure or outcome.reason,
            scores=image.scores,
            members=members,
        )
        scored.append((table, case, outcome))
    return scored
