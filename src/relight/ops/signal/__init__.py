"""Fourier transforms, spectrograms and window functions. Start with `fourier`."""
