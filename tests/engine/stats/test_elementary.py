"""The compiled single-precision functions against NumPy's in double precision."""

import numba
import numpy as np

from slatelab.engine.stats.elementary import compute_cosine_and_sine, compute_exp, compute_log


@numba.njit(fastmath={"contract", "nnan", "nsz"})
def apply_functions(arguments, outputs):
    for index in range(arguments.shape[1]):
        outputs[0, index], outputs[1, index] = compute_exp(arguments[0, index]), compute_log(arguments[1, index])
        outputs[2, index], outputs[3, index] = compute_cosine_and_sine(arguments[2, index])


def test_functions_keep_their_stated_errors():
    count = 1_000_000
    positives = np.concatenate(
        [np.geomspace(1e-37, 1e37, count // 2), 1 + np.arange(-count // 4, count // 4) * 2.0**-23]
    )
    arguments = np.array([np.linspace(-86, 86, count), positives, np.linspace(-0.5, 0.5, count)], np.float32)
    apply_functions(arguments, actual := np.empty((4, count), np.float32))
    exponents, positives, turns = arguments.astype(float)
    assert (np.abs(actual[0] / np.exp(exponents) - 1) < 2e-7 * (1 + np.abs(exponents))).all()
    np.testing.assert_allclose(actual[1], np.log(positives), rtol=3e-7)
    np.testing.assert_allclose(actual[2:], [np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], rtol=0, atol=1e-6)


def test_exponential_saturates_instead_of_overflowing():
    apply_functions(np.array([[-1e30, 1e30], [1, 1], [0, 0]], np.float32), actual := np.empty((4, 2), np.float32))
    np.testing.assert_allclose(actual[0], [2.0**-125, 2.0**125], rtol=1e-6)
