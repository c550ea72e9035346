import numpy as np

from noisy_learning.arrays import add_weighted, mean_of


def mean(models, weights):
    total = {}
    for model, weight in zip(models, weights, strict=True):
        add_weighted(total, model, np.float64(weight))
    return mean_of(total, sum(weights))


def statistics(running_mean, variance, counter):
    return {"buffers": np.float32([running_mean, variance]), "counters": np.int64([counter])}


def test_running_statistics_are_averaged_and_the_counter_stays_an_integer():
    result = mean([statistics(0, 1, 10), statistics(4, 5, 15)], [100, 300])

    assert (result["buffers"].tolist(), result["buffers"].dtype) == ([3, 4], np.float32)
    assert (result["counters"].tolist(), result["counters"].dtype) == ([13], np.int64)


def test_rounding_takes_nothing_off_equal_counters():
    for counter in range(1, 200):
        assert mean([statistics(0, 0, counter)] * 3, [0.1, 0.2, 0.4])["counters"] == counter
