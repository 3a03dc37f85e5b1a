"""The simulated market against the closed forms of its distributions."""

import numpy as np
import pytest
from scipy import stats

from slatelab.engine import run
from slatelab.engine.environments.auctions.campaign import compute_step_edges
from slatelab.engine.environments.auctions.market import sample_auctions, sample_conditions
from slatelab.scenarios import InputError, load

NO_NOISE = {"traffic_noise": 0, "price_noise": 0, "forecast_error": 0}
HOURLY_EDGES = np.arange(25) * 60.0


def sample_day(**overrides):
    scenario, rng = load("pacing", **NO_NOISE | overrides), np.random.default_rng(0)
    offsets, levels = sample_conditions(scenario, HOURLY_EDGES, 1, rng)
    return sample_auctions(scenario, offsets[0], levels[0], rng, np.empty((2, offsets[0, -1]), np.float32))[:3]


def test_values_and_prices_are_correlated_lognormals():
    value, price, _ = sample_day()
    log_values = np.log([value, price]).astype(float)
    assert stats.kstest(log_values[0], stats.norm(np.log(0.02) - 0.5, 1).cdf).pvalue > 0.01
    assert stats.kstest(log_values[1], stats.norm(np.log(0.8) - 0.245, 0.7).cdf).pvalue > 0.01
    assert np.corrcoef(log_values)[0, 1] == pytest.approx(0.5, abs=0.01)
    assert price.sum() == pytest.approx(8 * 10_000, rel=0.015)


def test_hindsight_matches_closed_form():
    # log(p / v) is normal with this σ, and weighting by spend or by value only moves its mean, by σ² between them.
    sigma = np.sqrt(1 + 0.49 - 0.7)
    expected = 2000 * stats.norm.cdf(stats.norm.ppf(1 / 8) + sigma)
    actual = run(load("pacing", runs=40, **NO_NOISE), workers=0).estimate("hindsight", "value")
    assert actual.value == pytest.approx(expected, abs=2 * actual.margin)


def test_spike_shift_and_reserve_apply():
    _, price, offsets = sample_day(spike=3, shift=1.5, reserve=1)
    assert np.diff(offsets)[11:15] == pytest.approx(1000 * np.array([7.2, 21.9, 21.9, 7.1]), rel=0.04)
    assert price[offsets[12] :].mean() / price[: offsets[12]].mean() == pytest.approx(1.5, rel=0.02)
    assert price.min() == pytest.approx(0.2)


def test_prices_peak_at_configured_hour():
    _, price, offsets = sample_day(price_swing=0.3, price_peak=20)
    peak, trough = (price[offsets[hour - 1] : offsets[hour + 1]].mean() for hour in (20, 8))
    assert peak / trough == pytest.approx(np.exp(0.6), rel=0.05)


def test_noise_preserves_mean_traffic_and_price():
    scenario = load("pacing", traffic_noise=0.3, price_noise=0.3, forecast_error=0.3, interval=7)
    offsets, levels = sample_conditions(scenario, compute_step_edges(1440, 7), 4000, np.random.default_rng(0))
    assert (offsets[:, -1].mean(), levels.mean()) == pytest.approx((100_000, 1), rel=0.02)


@pytest.mark.parametrize(
    ("overrides", "message"), [({"traffic": [0] * 24}, "traffic"), ({"auctions": 5_000_000, "days": 9}, "'days'")]
)
def test_invalid_market_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        load("pacing", **overrides)
