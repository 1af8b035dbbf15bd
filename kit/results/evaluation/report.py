"""The files and the summary of an evaluation."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kit.cases.csv_files import csv_text, escape
from kit.results.evaluation import figures
from kit.results.evaluation.figures import NONE, Estimate
from kit.results.evaluation.levels import Level, Scored
from kit.system.files import make_output_folder, write_together

FORMAT = 1
FILE_NAME = "evaluation.json"


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What `evaluate` returns. Its files are in `folder`."""

    folder: Path
    figures: list[Estimate]
    thresholds: dict[str, list[float]]
    """The best on these scores, by level, for each class."""
    groups: list[dict[str, Any]] = field(repr=False)
    classes: list[dict[str, Any]] = field(repr=False)
    notes: list[str]

    def value(self, level: str, name: str, threshold: str = NONE) -> float:
        wanted = (level, name, threshold)
        return next(f.value for f in self.figures if (f.level, f.name, f.threshold) == wanted)

    def summary(self) -> str:
        width = max(15, *(len(f.name) + 2 for f in self.figures))

        def start(level: str, name: str, threshold: str) -> str:
            text = f"{level:<9}{name:<{width}}"
            return f"{text}{threshold:<22}" if self.thresholds else text

        lines = [start("", "Figure", "Threshold") + "Value  95% interval"]
        for f in self.figures:
            value = "undefined" if math.isnan(f.value) else f"{f.value:.3f}"
            interval = "" if math.isnan(f.low) else f"  {f.low:.3f} to {f.high:.3f}"
            mark = "  TUNED" if f.tuned else ""
            lines.append(start(f.level, f.name, f.threshold) + value + interval + mark)
        return "\n".join([*lines, *self.notes, f"The report is in {self.folder}"])


def write_report(scored: Scored, folder: Path, resamples: int) -> Evaluation:
    from kit.results.evaluation import plots

    make_output_folder(folder)
    levels, multilabel = scored.levels, scored.multilabel
    tuned = (
        "TUNED: the threshold was chosen on the data that it scores, so the figure is optimistic."
    )
    result = Evaluation(
        folder=folder.absolute(),
        figures=[
            f for level in levels for f in figures.measure(level, resamples, multilabel=multilabel)
        ],
        thresholds={level.name: figures.best_thresholds(level).tolist() for level in levels},
        groups=[row for level in levels for row in figures.by_group(level, multilabel=multilabel)],
        classes=figures.by_class(levels[0], scored.classes) if multilabel else [],
        notes=[tuned, *scored.notes],
    )
    tables = {f"scored_{level.name}": _scores(level, scored) for level in levels}
    pictures = {name: plots.draw(name, levels) for name in plots.PLOTS}
    write_files(result, tables, {"classes": scored.classes, "resamples": resamples}, pictures)
    return result


def report_files(folder: Path) -> list[Path]:
    """The files that `write_report` may replace or remove."""
    return [*table_files(folder, "scored_images", "scored_breasts"), *folder.glob("*.png")]


def table_files(folder: Path, *tables: str) -> list[Path]:
    """The files that `write_files` may replace or remove, given tables of those names."""
    names = ("figures", "groups", "classes", *tables)
    return [folder / FILE_NAME, *(folder / f"{name}.csv" for name in names)]


def write_files(
    result: Evaluation,
    tables: dict[str, list[dict[str, Any]]],
    facts: dict[str, Any],
    pictures: dict[str, bytes] | None = None,
) -> None:
    """The result's own tables and evaluation.json, with more `tables` and `facts`: all or none."""
    rows = [asdict(figure) | {"tuned": figure.tuned} for figure in result.figures]
    tables = {"figures": rows, "groups": result.groups, "classes": result.classes} | tables
    files = {f"{name}.csv": _csv(table) for name, table in tables.items() if table}
    content = {"format": FORMAT, "figures": [_without_nan(row) for row in rows]}
    content |= {"thresholds": result.thresholds, **facts, "notes": result.notes}
    files[FILE_NAME] = json.dumps(content, indent=2).encode()
    files |= pictures or {}
    write_together({result.folder / name: content for name, content in files.items()})
    for name, table in tables.items():
        if not table:
            (result.folder / f"{name}.csv").unlink(missing_ok=True)


def _scores(level: Level, scored: Scored) -> list[dict[str, Any]]:
    rows = []
    for sample, scores in zip(level.samples, level.scores, strict=True):
        row: dict[str, Any] = {"patient_id": sample.patient, "image_id": sample.image}
        row |= {"prediction_id": sample.breast, "fold": None if sample.fold < 0 else sample.fold}
        if scored.multilabel:
            row["label"] = "|".join(scored.classes[number] for number in sample.labels or ())
            row |= {f"score {n}": score for n, score in zip(scored.classes, scores, strict=True)}
        else:
            row |= {"label": int(bool(sample.labels)), "score": scores[0]}
        rows.append(row)
    return rows


def _csv(rows: list[dict[str, Any]]) -> bytes:
    cells = [list(rows[0]), *(list(_without_nan(row).values()) for row in rows)]
    return csv_text(map(escape, row) for row in cells).encode()


def _without_nan(row: dict[str, Any]) -> dict[str, Any]:
    return {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in row.items()}
