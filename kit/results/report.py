"""What a run leaves for people: the submission, images.csv, report.json and a summary."""

import csv
import io
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from kit.cases.csv_files import csv_text, escape, unescape
from kit.models.member import MEMBERS_USED, RESULT_COLUMNS, SOURCE_COLUMNS
from kit.results import submission
from kit.results.record import HIDDEN_TEST_IMAGES, Run
from kit.run.dispatch import OUT_OF_TIME
from kit.run.journal import CARRIES_ON
from kit.system.errors import RunError
from kit.system.files import write_atomically

FORMAT = 1
IMAGES, REPORT = "images.csv", "report.json"
DEMO_MODELS = "DEMO: these models find masses planted in phantoms. They know nothing of cancer."
DEMO_DATA = "DEMO: these images are generated phantoms, not mammograms."
_LISTED = 20


def write_results(run: Run) -> None:
    try:
        _write_files(run)
    except RunError as error:
        raise RunError(f"{error}; {CARRIES_ON}") from error


def _write_files(run: Run) -> None:
    output, predictions = Path(run.settings.output_dir), {}
    if run.ensemble:
        predictions = submission.breast_predictions(run.rows, run.ensemble)
        write_text(output / submission.FILE_NAME, submission.submission_text(predictions))
    write_text(output / IMAGES, csv_text(map(escape, row) for row in image_table(run)))
    report = json.dumps(_report(run, predictions), indent=2, allow_nan=False)
    write_text(output / REPORT, report + "\n")


def write_text(path: Path, text: str) -> None:
    try:
        write_atomically(path, text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error


def image_table(run: Run) -> list[list[Any]]:
    """The header and rows of images.csv. A score that was not computed is None."""
    names = [member.name for member in run.ensemble.members] if run.ensemble else []
    reduced = any(outcome.members for _, outcome in run.rows)
    archive = any(case.origin for case, _ in run.rows)
    extras = [MEMBERS_USED] * reduced + [*SOURCE_COLUMNS] * archive
    table: list[list[Any]] = [[*RESULT_COLUMNS, *names, *extras]]
    for case, outcome in run.rows:
        scores = [np.float32(outcome.scores[n]) if n in outcome.scores else None for n in names]
        facts = case.prediction_id, outcome.status, outcome.reason, outcome.decoder
        row = [*case.key, *facts, *scores, *[_names_text(outcome.members)] * reduced]
        if case.origin:
            row += [case.origin.study_id, case.hints.laterality, case.view, case.path]
        table.append(row)
    return table


def _names_text(names: Sequence[str]) -> str:
    """Separated by spaces. A name that has one is quoted."""
    text = io.StringIO()
    csv.writer(text, delimiter=" ", lineterminator="").writerow(names)
    return text.getvalue()


def read_names(cell: str) -> tuple[str, ...]:
    return tuple(next(csv.reader([unescape(cell)], delimiter=" "), ()))


def summary(run: Run) -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in run.counts.items())
    lines = [
        *demo_labels(run),
        f"{len(run.rows):,} images: {counts}. Results are in {run.settings.output_dir}",
        f"Start-up took {run.startup_seconds:.1f} s and the images {run.seconds:.1f} s.",
    ]
    if hours := run.hours_for_hidden_test:
        lines.append(
            f"At {run.images_per_second:,.1f} images/s, {HIDDEN_TEST_IMAGES:,} images would take "
            f"{hours:.2f} hours."
        )
    if run.ensemble:
        lines.append(run.ensemble.rules.describe(run.ensemble.members))
    lines += [f"Note: {note}" for note in run.notes]
    failed = [(case, outcome) for case, outcome in run.rows if outcome.status == "failed"]
    failed = [(case, outcome) for case, outcome in failed if outcome.reason != OUT_OF_TIME]
    lines += _some([f"FAILED {case.name}: {outcome.reason}" for case, outcome in failed])
    skipped = (row.reason for case, row in run.rows if case.origin and row.status == "skipped")
    lines += [f"Skipped {n:,}: {reason}" for reason, n in Counter(skipped).most_common(_LISTED)]
    if noted := sum(row.status == run.success and bool(row.reason) for _, row in run.rows):
        lines.append(f"Note: {noted:,} image(s) were {run.success} with a remark in images.csv")
    return "\n".join(lines + (unscored_warning(run.rows) if run.ensemble else []))


def unscored_warning(rows: submission.Rows) -> list[str]:
    if not (unscored := submission.unscored_breasts(rows)):
        return []
    return [
        f"WARNING: NO IMAGE WAS SCORED for {len(unscored):,} breast(s), which get 0 in the "
        f"submission: {', '.join(_some(unscored))}"
    ]


def demo_labels(run: Run) -> list[str]:
    return [DEMO_DATA] * run.demo_data + [DEMO_MODELS] * bool(run.ensemble and run.ensemble.demo)


def _some(entries: Sequence[str]) -> list[str]:
    rest = len(entries) - _LISTED
    return [*entries[:_LISTED], *[f"and {rest:,} more in report.json"] * (rest > 0)]


def _report(run: Run, predictions: dict[str, Any]) -> dict[str, Any]:
    report: dict[str, Any] = {
        "format": FORMAT,
        "demo": bool(demo_labels(run)),
        "error": run.error or None,
        "images": run.counts,
        "resumed": run.resumed,
        "startup_seconds": run.startup_seconds,
        "seconds": run.seconds,
        "stage_seconds": run.stage_seconds,
        "images_per_second": run.images_per_second,
        "hours_for_32000_images": run.hours_for_hidden_test,
        "decoders": Counter(outcome.decoder for _, outcome in run.rows if outcome.decoder),
        "workers": [
            asdict(worker) | {"images": images}
            for worker, images in zip(run.workers, run.images_by_worker, strict=True)
        ],
        "settings": asdict(run.settings),
        "recipe": asdict(run.recipe),
        "notes": run.notes,
        "failures": [
            {"patient_id": case.patient_id, "image_id": case.image_id, "reason": outcome.reason}
            | ({"path": case.path} if case.origin else {})
            for case, outcome in run.rows
            if outcome.status == "failed"
        ],
    }
    if run.ensemble:
        report["breasts"] = len(predictions)
        report["positive_breasts"] = submission.positive_breasts(predictions)
        report["unscored_breasts"] = submission.unscored_breasts(run.rows)
        report["with_fewer_members"] = sum(bool(outcome.members) for _, outcome in run.rows)
        report["ensemble"] = run.ensemble.as_json()
    return report
