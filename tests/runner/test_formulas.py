"""Each formula against SciPy or statsmodels, and each interval against simulated truth."""

import itertools
from collections import Counter

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

from plural_runner.results import formulas
from plural_runner.results.comparison import significance
from plural_runner.results.sheets import estimate


def counts(values):
    return Counter(np.asarray(values, float).tolist())


def rows(scores):
    return list(map(tuple, np.asarray(scores, float).tolist()))


@pytest.mark.parametrize("tasks", [1, 2, 5, 20, 1319, 100_000])
def test_interval_of_passes_and_failures_is_agresti_and_coulls(tasks):
    for passes in {0, 1, tasks // 3, tasks - 1, tasks}:
        found = formulas.mean_interval(+Counter({1.0: passes, 0.0: tasks - passes}))
        assert found == approx(proportion_confint(passes, tasks, method="agresti_coull"), abs=1e-12)


def test_interval_of_partial_scores_is_walds_with_tasks_added_at_0_and_1():
    scores, pad = np.random.default_rng(1).beta(5, 2, 12), stats.norm.ppf(0.975) ** 2 / 2
    padded = DescrStatsW([*scores, 0, 1], weights=[1] * 12 + [pad, pad])
    expected = stats.norm.interval(0.95, padded.mean, padded.std / padded.nobs**0.5)
    assert formulas.mean_interval(counts(scores)) == approx(expected)


def test_with_many_tasks_the_interval_is_the_cluster_robust_one():
    from statsmodels.regression.linear_model import OLS

    random = np.random.default_rng(2)
    scores = random.random((2000, 4)) < random.beta(0.5, 0.7, (2000, 1))
    clusters = {"groups": np.repeat(np.arange(2000), 4)}
    fit = OLS(scores.ravel() * 1.0, np.ones(8000)).fit(cov_type="cluster", cov_kwds=clusters)
    assert estimate(Counter(rows(scores))).interval == approx(tuple(fit.conf_int()[0]), abs=2e-4)


WORLDS = {
    "coin": lambda random, shape: (random.random(shape) < 0.5, 0.5),
    "nearly perfect": lambda random, shape: (random.random(shape) < 0.98, 0.98),
    "hopeless": lambda random, shape: (random.random(shape) < 0.005, 0.005),
    "easy and hard Tasks": lambda random, shape: (
        random.random(shape) < random.beta(0.3, 0.2, (*shape[:2], 1)),
        0.6,
    ),
    "partial credit": lambda random, shape: (random.beta(8, 2, shape), 0.8),
    "rare zeros": lambda random, shape: (0.9 * (random.random(shape) > 0.05), 0.855),
}


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(("tasks", "attempts"), [(5, 1), (10, 4), (50, 1), (50, 4)])
def test_intervals_cover_the_truth(world, tasks, attempts):
    random = np.random.default_rng(3)
    scores, truth = WORLDS[world](random, (600, tasks, attempts))
    other, other_truth = WORLDS["partial credit" if "zeros" in world else world](
        random, scores.shape
    )
    means, gaps = scores.mean(2), scores.mean(2) - other.mean(2)
    single = [formulas.mean_interval(counts(each)) for each in means]
    paired = [formulas.difference_interval(counts(each)) for each in gaps]
    # A score of 0 or 1 moves in steps, so no interval covers exactly 95% at every truth.
    assert np.mean([low <= truth <= high for low, high in single]) > 0.89
    assert np.mean([low <= truth - other_truth <= high for low, high in paired]) > 0.92


def test_coverage_of_passes_and_failures_is_sound_at_every_truth():
    truths = np.linspace(0.0005, 0.9995, 1000)
    for tasks in (10, 20, 50, 200):
        covered = 0
        for passes in range(tasks + 1):
            low, high = formulas.mean_interval({1.0: passes, 0.0: tasks - passes})
            covered += stats.binom.pmf(passes, tasks, truths) * (low <= truths) * (truths <= high)
        assert 0.95 < covered.mean() < 0.97 and covered.min() > 0.92


def test_pass_rates_are_hypergeometric():
    tallies = {(6, 0): 2, (6, 2): 3, (7, 5): 1, (6, 6): 4, (200, 199): 1}
    some, every = formulas.pass_rates(tallies)
    assert len(some) == len(every) == 6
    for k in range(1, 7):
        draws = [stats.hypergeom(n, c, k) for n, c in Counter(tallies).elements()]
        assert some[k - 1] == approx(np.mean([each.sf(0) for each in draws]))
        assert every[k - 1] == approx(np.mean([each.pmf(k) for each in draws]))


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_quantiles_are_scipys(size):
    times = np.sort(np.random.default_rng(4).exponential(size=size))
    for share in (0.5, 0.95):
        expected = stats.scoreatpercentile(times, share * 100)
        assert formulas.quantile(times.tolist(), share) == approx(expected)


@pytest.mark.parametrize(
    ("won", "lost"),
    [(0, 0), (1, 0), (0, 6), (4, 4), (4, 5), (209, 152), (50_000, 49_000), (900, 3)],
)
def test_passes_and_failures_get_mcnemars_exact_p(won, lost):
    expected = mcnemar([[9, won], [lost, 0]], exact=True).pvalue
    assert formulas.sign_flip_p(+Counter({1: won, -1: lost, 0: 9})) == approx(expected, rel=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_a_few_partial_differences_get_the_exact_permutation_p(seed):
    random = np.random.default_rng(seed)
    gaps = random.integers(-2, 4, 11) / 3 if seed % 2 else random.normal(0.1, 0.2, 10)
    exact = stats.permutation_test((gaps,), np.mean, permutation_type="samples")
    assert formulas.sign_flip_p(counts(gaps)) == approx(exact.pvalue)


def test_many_partial_differences_agree_with_the_paired_t_test():
    ours, theirs = np.random.default_rng(5).random((2, 2000))
    paired, gaps = stats.ttest_rel(ours, theirs), counts(ours - theirs)
    assert formulas.sign_flip_p(gaps) == approx(paired.pvalue, rel=0.01)
    assert formulas.difference_interval(gaps) == approx(paired.confidence_interval(), abs=1e-4)


def test_the_interval_of_a_difference_is_walds_with_two_tasks_added():
    gaps = [1] * 5 + [-1] * 2 + [0] * 13 + [0.25]
    padded = stats.norm(np.mean([*gaps, 1, -1]), stats.sem([*gaps, 1, -1], ddof=0))
    assert formulas.difference_interval(counts(gaps)) == approx(padded.interval(0.95))


def test_shuffling_attempts_has_the_spread_of_every_permutation():
    tasks = [((1, 0.5), (0, 0.25, 1), 3), ((1,), (0, 0, 1, 1), 2), ((0,), (1,), 1)]
    total = variance = 0
    for ours, theirs, count in tasks:
        every = [*ours, *theirs]
        gaps = [
            np.mean(dealt[: len(ours)]) - np.mean(dealt[len(ours) :])
            for dealt in itertools.permutations(every)
        ]
        total, variance = total + gaps[0] * count, variance + np.var(gaps) * count
    assert formulas.shuffle_p(tasks) == approx(2 * stats.norm(0, variance**0.5).sf(abs(total)))
    assert formulas.shuffle_p([((0.1, 0.1, 0.1), (0.1,), 9)]) == 1


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (4, 4), (10, 1), (1, 4)])
@pytest.mark.parametrize(("tasks", "rate"), [(10, 0.85), (20, 0.95), (60, 0.6)])
def test_an_unchanged_agent_is_rarely_called_different(tasks, rate, ours, theirs):
    random, alarms = np.random.default_rng(6), 0
    for _ in range(500):
        a, b = (rows(random.random((tasks, attempts)) < rate) for attempts in (ours, theirs))
        alarms += significance(Counter(zip(a, b, strict=True)))[0] < 0.05
    assert alarms / 500 < 0.07
