import numpy as np
import pytest
from scipy import stats

from typica_models import tails


def test_the_normal_tail_and_its_inverse():
    scores = np.linspace(-4, 50, 200)
    np.testing.assert_allclose(tails.convert_z_to_surprise(scores), -stats.norm.logsf(scores), atol=2e-3)
    np.testing.assert_allclose(tails.convert_surprise_to_z(-stats.norm.logsf(scores)), scores, atol=2e-3)


@pytest.mark.parametrize("degrees_of_freedom", [1, 6, 100])
@pytest.mark.parametrize("rate", [0.05, 0.001])
def test_the_chi_square_tail(degrees_of_freedom, rate):
    ratio = stats.chi2.isf(rate, degrees_of_freedom) / degrees_of_freedom
    assert tails.compute_chi_square_surprise(ratio, degrees_of_freedom) == pytest.approx(-np.log(rate), abs=0.2)


@pytest.mark.parametrize(("rank", "count"), [(1, 2), (1, 4096), (3, 8), (8, 32), (8, 256)])
def test_the_rank_tail_is_tight_and_never_overstates(rank, count):
    for score in np.linspace(-3, 8, 45):
        exact = -stats.binom.logsf(rank - 1, count, stats.norm.sf(score))
        assert (exact - 0.1 if exact > 3 else 0) <= tails.compute_rank_surprise(score, rank, count) <= exact + 1e-6


@pytest.mark.parametrize("trial_count", [0, 1, 20, 3000])
@pytest.mark.parametrize("probability", [0, 0.001, 0.3, 1])
def test_the_binomial_tail(trial_count, probability):
    for min_count in (-1, 0, 1, 5, trial_count // 3, trial_count, trial_count + 1):
        expected = stats.binom.sf(min_count - 1, trial_count, probability)
        assert tails.compute_binomial_tail(min_count, trial_count, probability) == pytest.approx(expected, rel=1e-9)
