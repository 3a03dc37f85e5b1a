"""Elementary functions in single precision, for kernels. A loop that calls libm is not vectorized, and one of these is.

Each reduces its argument to a short interval, and evaluates the polynomial that interpolates the function there at the
Chebyshev points. Call them only from kernels whose `fastmath` has "contract" and not "reassoc".
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from slatelab.engine.arrays import Floats
from slatelab.engine.jit import compile_helper

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_SQRT_HALF_BITS = np.float32(math.sqrt(0.5)).view(np.int32)


def _fit_polynomial(function: Callable[[Floats], Floats], degree: int, low: float, high: float) -> tuple[Any, ...]:
    """The float32 coefficients, from the highest power down."""
    series = Chebyshev.interpolate(function, degree, (low, high))
    return tuple(series.convert(kind=Polynomial).coef[::-1].astype(np.float32))


_EXP2 = _fit_polynomial(np.exp2, 6, -0.5, 0.5)
_LOG1P_RATIO = _fit_polynomial(lambda x: np.log1p(x) / x, 8, math.sqrt(0.5) - 1, math.sqrt(2) - 1)
# In the square of an angle that is measured in turns.
_COSINE = _fit_polynomial(lambda square: np.cos(2 * np.pi * np.sqrt(square)), 6, 0, 0.25)
_SINE_RATIO = _fit_polynomial(lambda square: 2 * np.pi * np.sinc(2 * np.sqrt(square)), 6, 0, 0.25)


@compile_helper(forceinline=True)
def compute_exp(argument: Any) -> Any:
    """exp(`argument`), limited to the range from 2⁻¹²⁵ to 2¹²⁵. The relative error is under 2e-7 × (1 + |argument|)."""
    power = np.minimum(
        np.maximum(np.float32(argument) * np.float32(1 / math.log(2)), np.float32(-125)), np.float32(125)
    )
    exponent = np.rint(power)
    scale = np.int32((np.int32(exponent) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32)
    return _evaluate_polynomial(_EXP2, power - exponent) * scale


@compile_helper(forceinline=True)
def compute_log(argument: Any) -> Any:
    """log(`argument`) of a positive, normal float32, with a relative error under 3e-7."""
    bits = np.float32(argument).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS)
    excess = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32) - np.float32(1)
    return np.float32(exponent) * np.float32(math.log(2)) + excess * _evaluate_polynomial(_LOG1P_RATIO, excess)


@compile_helper(forceinline=True)
def compute_cosine_and_sine(turns: Any) -> tuple[Any, Any]:
    """Of the angle 2π × `turns`, for a float32 from −½ to ½, with an absolute error under 1e-6."""
    square = turns * turns
    return _evaluate_polynomial(_COSINE, square), turns * _evaluate_polynomial(_SINE_RATIO, square)


@compile_helper(forceinline=True)
def _evaluate_polynomial(coefficients: tuple[Any, ...], argument: Any) -> Any:
    total = coefficients[0]
    for index in range(1, len(coefficients)):
        total = total * argument + coefficients[index]
    return total
