import math

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.telemetry.drift.features import Feature
from headrace.telemetry.drift.histograms import Histogram, distance
from headrace.telemetry.drift.pace import WORK_SHARE, Pace
from headrace.telemetry.drift.scoring import learn, score
from load_tests.drift_rates import SHIFTS, Trial

X = Feature("x", "input")
ANY_VALUES = st.lists(st.floats() | st.sampled_from([0.0, 1.0]), min_size=30, max_size=60)


def compare(before, after, feature=X, threshold=0.15):
    baseline = learn({feature: np.array(before, float)}, {})
    (scored,) = score({feature: np.array(after, float)}, baseline, threshold)
    return scored


@pytest.mark.parametrize("window", [50, 200, 1000])
def test_hundreds_of_unshifted_features_stay_quiet_window_after_window(window):
    # With no floor under the threshold, the noise limit alone has to do it.
    trial = Trial(features=300, window=window, threshold=0)
    assert not any(trial.alarms(30, shifted=False))


def test_the_shifted_features_are_named_and_no_others():
    clear = {"mean up by 0.5 deviations", "deviation up by half", "10% become -999"}
    for named in Trial(features=300, window=2000).alarms(10, shifted=True):
        assert clear <= named <= SHIFTS.keys()


def test_a_shift_too_small_to_matter_stays_quiet_however_certain_it_is():
    before, after = np.random.default_rng(0).normal([[0], [0.15]], size=(2, 10_000))
    assert compare(before, after, threshold=0).drifted
    assert not compare(before, after).drifted


def test_a_small_window_beside_a_large_baseline_needs_a_larger_distance():
    random = np.random.default_rng(0)
    baseline = learn({X: random.normal(size=5000)}, {})
    limits = {}
    for size in (30, 300):
        scores = [score({X: random.normal(size=size)}, baseline, 0)[0] for _ in range(300)]
        assert not any(each.drifted for each in scores)
        limits[size] = scores[0].threshold
    assert limits[30] > 2 * limits[300]


@given(ANY_VALUES, ANY_VALUES)
def test_any_values_are_each_counted_once_under_labels_that_differ(before, after):
    scored = compare(before, after)
    assert (sum(scored.baseline), sum(scored.current)) == (len(before), len(after))
    assert len(set(scored.bins)) == len(scored.baseline) == len(scored.current) <= 23
    assert scored.current[-2:] == (sum(map(math.isnan, after)), sum(map(math.isinf, after)))
    assert 0 <= scored.score <= 1 + 1e-9
    assert compare(before, before).score == 0


@given(ANY_VALUES)
def test_any_histogram_comes_back_from_json_as_it_was(values):
    histogram = Histogram.of(np.array(values), is_ordered=True)
    assert msgspec.json.decode(msgspec.json.encode(histogram), type=Histogram) == histogram


@pytest.mark.parametrize(
    ("cuts", "counts"), [([1], [1, 1, 1]), ([1], [0, 0, 0, 0]), ([2, 1], [1, 1, 1, 0, 0])]
)
def test_a_histogram_that_makes_no_sense_is_refused(cuts, counts):
    with pytest.raises(msgspec.ValidationError, match="a histogram's"):
        msgspec.convert({"categories": [], "cuts": cuts, "counts": counts}, Histogram)


def test_the_distance_runs_from_equal_shares_to_no_shared_bin():
    assert distance([1, 3], [10, 30]) == 0
    assert distance([1, 1], [2, 0]) == pytest.approx(math.sqrt(1 / 3))
    assert distance([4, 0], [0, 9]) == 1


def test_few_values_are_categories_and_a_constant_that_changes_has_drifted():
    scored = compare([7] * 100, [8] * 100)
    assert scored.drifted
    assert dict(zip(scored.bins, scored.current, strict=True)) == {
        "7": 0,
        "other": 100,
        "NaN": 0,
        "infinite": 0,
    }


def test_a_text_that_came_once_leaves_no_hash_in_the_baseline():
    scored = compare(range(300), range(300, 600), Feature("x", "input", "text"))
    assert (scored.bins, scored.score) == (("other", "NaN", "infinite"), 0)


def test_a_feature_with_too_few_samples_is_neither_learnt_nor_scored():
    assert learn({X: np.zeros(29)}, {}) == {}
    assert score({X: np.ones(29)}, learn({X: np.zeros(30)}, {}), 0) == []


@pytest.mark.parametrize(("work_s", "per_second"), [(1e-5, 20), (0.005, WORK_SHARE / 0.005)])
def test_sampling_is_bounded_by_its_rate_and_by_its_work(work_s, per_second):
    pace, taken = Pace(20), 0
    for now in np.arange(0, 100, 0.002):
        if pace.admits(now):
            pace.charge(now, work_s)
            taken += 1
    assert taken == pytest.approx(100 * per_second, rel=0.02)


def test_a_burst_after_a_silence_gives_one_second_of_samples():
    pace = Pace(16)
    assert [sum(pace.admits(now) for _ in range(1000)) for now in (0, 3600)] == [17, 17]
