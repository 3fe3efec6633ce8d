"""A numba type that holds one number for each of 64 points, and arithmetic on it.

LLVM maps it onto whatever vector registers the processor has, so a kernel written with it reads
as scalar code and is always vectorised, `exp` and `log` included. Offsets count elements from the
start of a C-contiguous array and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 64
SLOT = 16
"""Lanes in a running sum kept in memory."""
ROOMY = "+avx512f" in (
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
"""Whether the processor's registers hold several values of this type at once."""
_FLAGS = ("contract", "nsz")
_INDEX = ir.IntType(32)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _shuffle(builder: Any, vector: Any, indices: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(indices)), indices)
    return builder.shuffle_vector(vector, vector, mask)


def _widen(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    scalar = context.cast(builder, value, kind, lanes.dtype)
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    return _shuffle(builder, builder.insert_element(blank, scalar, _INDEX(0)), [0] * LANES)


def _fold(builder: Any, vector: Any, width: int) -> Any:
    while (count := vector.type.count) > width:
        halves = (list(range(start, start + count // 2)) for start in (0, count // 2))
        vector = builder.fadd(*(_shuffle(builder, vector, h) for h in halves), flags=_FLAGS)
    return vector


def _address(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    kind = signature.args[0]
    data = context.make_array(kind)(context, builder, arguments[0]).data
    vector = ir.VectorType(context.get_value_type(kind.dtype), width)
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _sum(context: Any, builder: Any, vector: Any, dtype: Any) -> Any:
    scalar = builder.extract_element(_fold(builder, vector, 1), _INDEX(0))
    return context.cast(builder, scalar, dtype, types.float64)


@intrinsic
def fill(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the precision of the array `like`."""
    lanes = Lanes(like.dtype)
    return lanes(like, value), lambda c, b, _, a: _widen(c, b, a[1], value, lanes)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, LANES), align=4)

    return Lanes(array.dtype)(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, LANES)
        builder.store(arguments[2], address, align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), build


@intrinsic
def accumulate(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Add all lanes of `value` into the slot at `offset`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, SLOT)
        addend = _fold(builder, arguments[2], SLOT)
        builder.store(builder.fadd(builder.load(address, align=4), addend), address, align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), build


@intrinsic
def drain(_: Any, array: Any, offset: Any) -> Any:
    """The sum of the slot at `offset`, which is left at zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, SLOT)
        slot = builder.load(address, align=4)
        builder.store(ir.Constant(slot.type, None), address, align=4)
        return _sum(context, builder, slot, array.dtype)

    return types.float64(array, types.intp), build


@intrinsic
def total(_: Any, value: Any) -> Any:
    return types.float64(value), lambda c, b, _, a: _sum(c, b, a[0], value.dtype)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Signature and code of an operation whose scalar arguments stand for every lane."""
    lanes = next(kind for kind in kinds if isinstance(kind, Lanes))

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pairs = zip(arguments, kinds, strict=True)
        return emit(builder, *(_widen(context, builder, *pair, lanes) for pair in pairs))

    return lanes(*kinds), build


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(emit, a, b))


def _operator(name: str, instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=_FLAGS)

    def result(a: Any, b: Any) -> Any:
        return next((kind for kind in (a, b) if isinstance(kind, Lanes)), None)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, arguments)

    for function in (getattr(operator, name), getattr(operator, f"i{name}")):
        type_callable(function)(lambda _: result)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(function, *kinds)(build)


for _names in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _operator(*_names)

maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * LANES)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    result = _constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        product = builder.fmul(result, x, flags=_FLAGS)
        result = builder.fadd(product, _constant(x.type, coefficient), flags=_FLAGS)
    return result


def _layout(x: Any) -> tuple[Any, int, int]:
    """The integer vector of the same size, the mantissa's bits and the exponent's bias."""
    bits, mantissa, bias = (32, 23, 127) if x.type.element == ir.FloatType() else (64, 52, 1023)
    return ir.VectorType(ir.IntType(bits), LANES), mantissa, bias


def _exp(builder: Any, x: Any) -> Any:
    integers, mantissa, bias = _layout(x)
    # Results are cut to zero well above the subnormal range, where arithmetic is very slow.
    terms, cutoff = (7, -40.0) if mantissa == 23 else (13, -400.0)
    # Adding 1.5 * 2^mantissa rounds to a whole number, and leaves it in the lowest bits.
    rounder = 1.5 * 2.0**mantissa + bias
    shifted = _polynomial(builder, x, [rounder, 1 / math.log(2)])
    whole = builder.fsub(shifted, _constant(x.type, rounder))
    step = builder.fmul(whole, _constant(x.type, math.log(2)), flags=_FLAGS)
    rest = builder.fsub(x, step, flags=_FLAGS)
    series = _polynomial(builder, rest, [1 / math.factorial(n) for n in range(terms)])
    power = builder.shl(builder.bitcast(shifted, integers), _constant(integers, mantissa))
    result = builder.fmul(series, builder.bitcast(power, x.type))
    keep = builder.fcmp_ordered(">", x, _constant(x.type, cutoff))
    return builder.select(keep, result, _constant(x.type, 0.0))


def _log(builder: Any, x: Any) -> Any:
    integers, mantissa, bias = _layout(x)
    shift, bits = _constant(integers, mantissa), builder.bitcast(x, integers)
    # x = 2^n m with m in [0.75, 1.5), and log m = 2 atanh((m - 1) / (m + 1)).
    three_quarters = ((bias - 1) << mantissa) + (1 << (mantissa - 1))
    n = builder.ashr(builder.sub(bits, _constant(integers, three_quarters)), shift)
    m = builder.bitcast(builder.sub(bits, builder.shl(n, shift)), x.type)
    one = _constant(x.type, 1.0)
    z = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    terms = [2 / (2 * i + 1) for i in range(5 if mantissa == 23 else 11)]
    series = builder.fmul(z, _polynomial(builder, builder.fmul(z, z), terms))
    octaves = builder.fmul(builder.sitofp(n, x.type), _constant(x.type, math.log(2)))
    return builder.fadd(series, octaves)


exp = intrinsic(lambda _, x: _lanewise(_exp, x))
"""The exponential of numbers that are at most zero."""
log = intrinsic(lambda _, x: _lanewise(_log, x))
"""The logarithm of positive, normal numbers."""
