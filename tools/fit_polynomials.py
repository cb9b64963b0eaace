"""Prints the polynomial coefficients behind relight's float32 functions, highest power first."""

import math

import numpy as np


def fit(name, target, low, high, degree, weight=np.ones_like):
    """Minimises the largest weighted error, by least squares that stress the worst points."""
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.linspace(0, np.pi, 4000)[1:-1])
    values, scale = target(points), weight(points)
    stress = np.ones_like(points)
    for _ in range(200):
        fitted = np.polynomial.Polynomial.fit(points, values, degree, w=scale * np.sqrt(stress))
        error = np.abs(fitted(points) - values) * scale
        stress *= error / error.max() + 0.1
        stress /= stress.max()
    coefficients = ", ".join(f"{c:.9g}" for c in fitted.convert().coef[::-1])
    print(f"{name}: error {error.max():.2g}\n    ({coefficients})")


def erf_argument(square):
    """Q(x**2) for which erf(x) = tanh(x * (2 / sqrt(pi) + x**2 * Q(x**2))): exact near 0."""
    x = np.sqrt(square)
    rest = np.vectorize(math.erfc)(x)
    slope = np.log1p(2 * np.vectorize(math.erf)(x) / rest) / 2 / x
    return (slope - 2 / math.sqrt(math.pi)) / square


def erf_sensitivity(square):
    x = np.sqrt(square)
    erf = np.vectorize(math.erf)(x)
    return x**3 * (1 - erf * erf) / erf


if __name__ == "__main__":
    half_ln2 = math.log(2) / 2 + 1e-4
    fit("(expm1(r) - r) / r**2", lambda r: (np.expm1(r) - r) / r**2, -half_ln2, half_ln2, 4, np.abs)
    fit("erf", erf_argument, 0, 16, 6, erf_sensitivity)
