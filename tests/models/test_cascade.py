import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import kit
from kit.cases.case import Case
from kit.models.cascade import QUEUED_BATCHES, Cascade, LoadedMember
from kit.models.member import Member
from kit.models.precision import PrecisionCheck, RunnerRecord
from kit.models.rules import Rules
from kit.models.scores import QueuedRunner
from kit.models.slots import PendingImage
from kit.models.tta import with_tta

RECIPE = kit.Recipe()


def members_with(thresholds):
    return [Member(name=f"m{n}", threshold=t, onnx="x") for n, t in enumerate(thresholds)]


def hold(
    scores, thresholds, min_votes, *, early_stop=True, batch_size=1, chunk_size=1000, queued=()
):
    """The images in order, and each call's size. An image is its row number in `scores`.

    `queued` has the numbers of the members that queue their work.
    """
    scores, calls = np.asarray(scores, np.float32), []

    def runner(column):
        def queue(rows):
            calls.append(len(rows))
            return lambda: scores[rows, column]

        return QueuedRunner(queue) if column in queued else lambda rows: queue(rows)()

    members = [
        LoadedMember(member, RECIPE, runner(n), batch_size)
        for n, member in enumerate(members_with(thresholds))
    ]
    cascade = Cascade(members, min_votes if early_stop else None)
    rows, decided = range(len(scores)), []
    for first in rows[::chunk_size]:
        decided += cascade.add(
            [PendingImage(row, {RECIPE: row}, Case("p", "i", ""))]
            for row in rows[first : first + chunk_size]
        )
    return sorted(decided + cascade.finish(), key=lambda image: image.key), calls


@settings(deadline=None, max_examples=300)
@given(st.data())
def test_early_stopping_never_changes_the_submission(data):
    members, images = data.draw(st.integers(1, 10)), data.draw(st.integers(1, 30))
    level = st.sampled_from([0.25, 0.5]) | st.floats(0, 1, width=32)
    scores = data.draw(arrays(np.float32, (images, members), elements=level))
    thresholds = data.draw(arrays(np.float32, members, elements=level))
    breasts = data.draw(arrays(int, images, elements=st.integers(0, 6)))
    min_votes = data.draw(st.integers(1, members))
    sizes = {name: data.draw(st.integers(1, 9)) for name in ("batch_size", "chunk_size")}
    sizes["queued"] = data.draw(st.sets(st.integers(0, members - 1)))

    positive = (scores > thresholds).sum(axis=1) >= min_votes
    expected = {str(breast): int(positive[breasts == breast].any()) for breast in breasts}
    for early_stop in (True, False):
        finished, calls = hold(scores, thresholds, min_votes, early_stop=early_stop, **sizes)
        assert sum(count % sizes["batch_size"] > 0 for count in calls) <= members
        for image in finished:
            assert list(image.scores.values()) == scores[image.key, : len(image.scores)].tolist()
        assert [image.key for image in finished] == list(range(images))
        rules = Rules(min_votes=min_votes)
        values = [rules.image_value(members_with(thresholds), image.scores) for image in finished]
        assert None not in values
        assert rules.predictions(zip(map(str, breasts), values, strict=True)) == expected


def test_an_image_leaves_as_soon_as_it_is_decided():
    scores = [[0] * 10, [1] * 10, [1] * 5 + [0] * 5]
    finished, _ = hold(scores, [0.5] * 10, 6)
    assert [(len(b.scores), b.votes) for b in finished] == [(5, 0), (6, 6), (10, 5)]
    assert {len(b.scores) for b in hold(scores, [0.5] * 10, 6, early_stop=False)[0]} == {10}


@pytest.mark.parametrize("queued", [(), (0, 1)])
def test_late_members_get_full_batches(queued):
    scores = [[row % 8 == 0, 1] for row in range(64)]
    assert hold(scores, [0.5, 0.5], 2, batch_size=8, chunk_size=8, queued=queued)[1] == [8] * 9


@pytest.mark.parametrize("tta", ["none", "flip"])
def test_the_gpu_has_work_from_the_first_batch_to_the_last(tta):
    on_gpu, left_after_a_fetch = [], []

    def queue(images):
        on_gpu.append(images)

        def fetch():
            assert on_gpu.pop(0) is images
            left_after_a_fetch.append(len(on_gpu))
            return np.array([image[0, 0] for image in images], np.float32)

        return fetch

    run = with_tta(QueuedRunner(queue), tta)
    cascade = Cascade([LoadedMember(m, RECIPE, run, 2) for m in members_with([0.5] * 3)], None)
    decided, case = [], Case("p", "i", "")
    for row in range(40):
        decided += cascade.add([[PendingImage(row, {RECIPE: np.array([[row / 64, 0]])}, case)]])
        assert row + 1 - len(decided) <= 2 * QUEUED_BATCHES
    assert min(left_after_a_fetch) >= QUEUED_BATCHES - 1
    decided += cascade.finish()
    assert not on_gpu and len(decided) == 40
    for image in decided:
        assert set(image.scores.values()) == {image.key / (128 if tta == "flip" else 64)}


def test_batches_that_were_queued_before_a_miss_are_scored_again():
    (member,) = members_with([0.5])
    record, queued = RunnerRecord({member.name: "fp16"}), []

    def exact(rows):
        return np.full(len(rows), 0.5, np.float32)

    run = QueuedRunner(lambda rows: queued.extend(rows) or (lambda: exact(rows) + 0.2))
    check = PrecisionCheck(
        member, record, reference=exact, images=8, fall_back=lambda: ("float32", exact)
    )
    cascade = Cascade([LoadedMember(member, RECIPE, run, 4, check)], None)
    groups = ([PendingImage(row, {RECIPE: row}, Case("p", "i", ""))] for row in range(100))
    decided = cascade.add(groups) + cascade.finish()
    assert [image.scores for image in decided] == [{member.name: 0.5}] * 100
    assert len(queued) == 8 * QUEUED_BATCHES and record.runners == {member.name: "float32"}


def test_a_score_equal_to_its_threshold_is_no_vote():
    assert [b.votes for b in hold([[0.3], [0.30001]], [0.3], 1)[0]] == [0, 1]


@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf, 3.5])
def test_an_impossible_score_is_a_failure(score):
    (bad, good), _ = hold([[1, score], [1, 1]], [0.5, 0.5], 1, early_stop=False)
    assert "m1 gave" in bad.failure and not good.failure
