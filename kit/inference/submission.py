"""From images to breasts."""

from collections.abc import Iterable

from kit.cases import Case
from kit.inference.messages import Outcome


def breast_predictions(rows: Iterable[tuple[Case, Outcome]]) -> dict[str, int]:
    """Every prediction_id once, in the table's order: 1 if any of its images is positive."""
    predictions: dict[str, int] = {}
    for case, outcome in rows:
        predictions[case.prediction_id] = predictions.get(case.prediction_id, 0) | outcome.positive
    return predictions


def unscored_breasts(rows: Iterable[tuple[Case, Outcome]]) -> list[str]:
    """The prediction_ids whose 0 means "no image was scored", not "no cancer"."""
    scored: dict[str, bool] = {}
    for case, outcome in rows:
        name = case.prediction_id
        scored[name] = scored.get(name, False) or outcome.status == "scored"
    return [name for name, any_scored in scored.items() if not any_scored]
