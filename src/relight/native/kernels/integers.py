"""Integer arithmetic on vectors that takes more than an instruction. Nothing here can trap."""

from __future__ import annotations

from relight.native.llvm.builder import Val


def _bits(x: Val) -> int:
    return int(x.type.scalar[1:])


def _resized(x: Val, bits: int, is_signed: bool) -> Val:
    if _bits(x) == bits:
        return x
    return x.cast("trunc" if bits < _bits(x) else "sext" if is_signed else "zext", f"i{bits}")


def _through_doubles(a: Val, b: Val, is_signed: bool) -> Val:
    """Exact for 32 bits, and unlike a division of ints, done for all lanes at once."""
    first, second = (_resized(each, 32, is_signed).cast("sitofp", "double") for each in (a, b))
    return _resized((first / second).cast("fptosi", "i32"), _bits(a), is_signed)


def quotient(a: Val, b: Val, is_signed: bool) -> Val:
    """Rounds toward zero. Dividing by 0 gives some value, which a check keeps from being used."""
    by_minus_one = b.equals(-1 if is_signed else 0)
    divisor = (b.equals(0) | by_minus_one).select(b.like(1), b)
    if a.type.lanes <= 1:
        found = a.binary("sdiv" if is_signed else "udiv", divisor)
    elif _bits(a) < 64:
        found = _through_doubles(a, divisor, is_signed)
    else:
        result = a.function.variable(a)
        is_wide = ((a + (1 << 31)) | (b + (1 << 31))).compare("uge", 1 << 32).any()
        wide, narrow = a.function.branches(is_wide)
        with wide:
            result.set(a.binary("sdiv", divisor))
        with narrow:
            result.set(_through_doubles(a, divisor, is_signed))
        found = result.get()
    return by_minus_one.select(-a, found)


def rest(a: Val, b: Val, is_signed: bool) -> Val:
    """With the sign of the dividend."""
    return a - quotient(a, b, is_signed) * b


def floor_quotient(a: Val, b: Val, is_signed: bool) -> Val:
    found = quotient(a, b, is_signed)
    if not is_signed:
        return found
    is_off = (found * b).differs(a) & (a.binary("xor", b) < 0)
    return is_off.select(found - 1, found)


def floor_rest(a: Val, b: Val, is_signed: bool) -> Val:
    """With the sign of the divisor."""
    return a - floor_quotient(a, b, is_signed) * b


def magnitude(x: Val, is_signed: bool) -> Val:
    return (x < 0).select(-x, x) if is_signed else x


def gcd(a: Val, b: Val, is_signed: bool) -> Val:
    first, second = a.function.variable(a), a.function.variable(b)
    with a.function.while_(lambda: second.get().differs(0).any()):
        old, divisor = first.get(), second.get()
        goes_on = divisor.differs(0)
        first.set(goes_on.select(divisor, old))
        second.set(goes_on.select(rest(old, divisor, is_signed), 0))
    return magnitude(first.get(), is_signed)


def power(base: Val, exponent: Val, is_signed: bool) -> Val:
    """A negative power truncates to 0, unless the base is 1 or -1."""
    function, is_negative = base.function, exponent.compare("slt" if is_signed else "ult", 0)
    vanishes = is_negative & magnitude(base, is_signed).differs(1)
    result, square = function.variable(vanishes.select(base.like(0), 1)), function.variable(base)
    left = function.variable(is_negative.select(exponent & 1, exponent))
    with function.while_(lambda: left.get().differs(0).any()):
        result.set(result.get() * (left.get() & 1).differs(0).select(square.get(), 1))
        square.set(square.get() * square.get())
        left.set(left.get().binary("lshr", 1))
    return result.get()


def shift_left(x: Val, count: Val, is_signed: bool) -> Val:
    """A count that is negative or too large shifts out every bit."""
    return count.compare("ult", _bits(x)).select(x.binary("shl", count), 0)


def shift_right(x: Val, count: Val, is_signed: bool) -> Val:
    if is_signed:
        return x.binary("ashr", count.intrinsic("umin", _bits(x) - 1))
    return count.compare("ult", _bits(x)).select(x.binary("lshr", count), 0)
