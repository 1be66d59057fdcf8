"""The element-wise functions of a formula, on vectors."""

import math
import operator
from collections.abc import Callable

from pycaffe_lite.simd.vector import Mask, Vector

_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_LN2_HIGH = 0.693359375  # Few bits, so that its multiples are exact.
_SQRT_HALF_BITS = 0x3F3504F3


def _polynomial(x: Vector, coefficients: list[float]) -> Vector:
    total = x.code.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def exp(x: Vector) -> Vector:
    x = x.maximum(-104.0).minimum(89.0)
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    twos = shifted - _ROUNDER
    rest = twos.times_plus(_LN2_HIGH - math.log(2), twos.times_plus(-_LN2_HIGH, x))
    power = shifted.bits() - x.code.constant(_ROUNDER).bits()
    result = _polynomial(rest, [1 / math.factorial(k) for k in range(8)])
    for half in (power >> 1, power - (power >> 1)):  # In two steps, so that the ends overflow and underflow properly.
        result = result * ((half + 127) << 23).as_float_bits()
    return result


def log(x: Vector) -> Vector:
    twos = (x.bits() - _SQRT_HALF_BITS) >> 23
    mantissa = (x.bits() - (twos << 23)).as_float_bits()
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    result = twos.to_float().times_plus(
        math.log(2), ratio * _polynomial(ratio * ratio, [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9])
    )
    not_positive = x.equals(0.0).choose(x.code.constant(-math.inf), math.nan)
    return (x > 0.0).choose((x < math.inf).choose(result, x), not_positive)


def _one_if(mask: Mask) -> Vector:
    return mask.choose(mask.code.constant(1), 0.0)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "abs": lambda x: x.call("fabs"),
    "sqrt": lambda x: x.call("sqrt"),
    "floor": lambda x: x.call("floor"),
    "exp": exp,
    "log": log,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": Vector.maximum,
    "min": Vector.minimum,
    "gt": lambda a, b: _one_if(a > b),
    "ge": lambda a, b: _one_if(a >= b),
    "eq": lambda a, b: _one_if(a.equals(b)),
    "where": lambda condition, a, b: condition.equals(0.0).choose(b, a),
}
