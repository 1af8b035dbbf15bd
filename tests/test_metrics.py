import pytest

import kit
from kit.results.metrics import probabilistic_f1, roc_auc


def test_probabilistic_f1():
    assert probabilistic_f1([1, 0, 1], [0.8, 0.4, 0.5]) == pytest.approx(2 * 1.3 / 3.7)
    assert probabilistic_f1([1, 0], [7, -3]) == 1
    assert probabilistic_f1([1, 0], [0, 0]) == probabilistic_f1([0, 0], [0, 0]) == 0


def test_roc_auc_counts_a_tie_as_half():
    assert roc_auc([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9]) == 0.875
    with pytest.raises(kit.KitError, match="both"):
        roc_auc([1, 1], [0.1, 0.2])


@pytest.mark.parametrize("metric", [probabilistic_f1, roc_auc])
@pytest.mark.parametrize(
    ("labels", "predictions"), [([0, 1], [1]), ([0, 2], [0, 1]), ([0, 1], [0, float("nan")])]
)
def test_bad_input(metric, labels, predictions):
    with pytest.raises(kit.KitError):
        metric(labels, predictions)
