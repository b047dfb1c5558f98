"""Fourier transforms and windows."""

from __future__ import annotations

from difftest import array
from difftest_cases._opinfo import Extra, drawn, given, moving, op

_SIGNAL = drawn(2, 3, 6)
_SPECTRUM = drawn(2, 3, 4, dtype="complex64")
_TRANSFORMED = Extra("large noncontiguous", ("float64",))
_WINDOW = array([0.1, 0.4, 0.8, 1, 1, 0.8, 0.4, 0.1], constant=True)

of_real_signals = [
    op(f"fft.{name}{axes}", _TRANSFORMED, given(_SIGNAL))
    for name in ("rfft", "ihfft")
    for axes in ("", "2", "n")
]
of_complex_signals = [
    op(f"fft.{name}", _TRANSFORMED, given(_SIGNAL) + given(_SPECTRUM))
    for name in (
        "fft2",
        "fftn",
        "ifft",
        "ifft2",
        "ifftn",
        "irfft",
        "irfft2",
        "irfftn",
        "hfft",
        "hfft2",
        "hfftn",
    )
]
shifts = [moving(f"fft.{name}", given(drawn(3, 5))) for name in ("fftshift", "ifftshift")]
frequencies = [
    op(f"fft.{name}", None, given(5) + given(8, 0.5) + given(1), opinfo="")
    for name in ("fftfreq", "rfftfreq")
]
short_time = [
    op("stft", None, given(drawn(32), 8, window=_WINDOW, return_complex=True), normwise=True),
    op("istft", None),
]
windows = [
    op(
        f"{name}_window",
        None,
        given(7) + given(8) + given(8, False) + given(1),
        opinfo="",
        params="window_length, periodic=True",
        normwise=True,
        # Two of them take their length as a tensor.
        ms=f"ops.{name}_window"
        + ("(Tensor(window_length), periodic)" if name in ("bartlett", "blackman") else ""),
    )
    for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")
]
