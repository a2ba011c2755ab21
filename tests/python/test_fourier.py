"""torch.fft, the short-time transform and windows."""

import math

import numpy as np
import pytest
import torch
from torch import fft

import tiercel
from compare import assert_same, check, check_gradients, counting
from exporting import command, save
from marked import assert_replays, settled

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def error_of(got, want):
    return ((got.cdouble() - want).norm() / want.norm()).item()


def loaded_from(text, tmp_path, **options):
    (tmp_path / "f.tir").write_text(text)
    return tiercel.load(tmp_path / "f.tir", {"fallback": False, "tier": "baseline", **options})


@pytest.mark.parametrize("length", [1, 2, 3, 7, 16, 61, 67, 134, 400, 1009, 1024, 2310, 8192])
def test_it_is_about_as_accurate_as_eager(length, tmp_path):
    def fn(z, x):
        return fft.fft(z), fft.rfft(x), fft.irfft(z, length)

    text = f"def f(z, x):\n    return fft_fft(z), fft_rfft(x), fft_irfft(z, {length})\n"
    loaded, z, x = loaded_from(text, tmp_path), torch.randn(8, length, dtype=torch.complex64), torch.rand(8, length)
    exact = fn(z.cdouble(), x.double())
    for tier in ("interpreter", "baseline"):
        with counting() as gained:
            results = loaded(z, x)
        assert gained.calls == {tier: 1}
        for got, eager, want in zip(results, fn(z, x), exact, strict=True):
            assert error_of(got, want) <= 2 * error_of(eager, want) + 2**-24
    for got, want in zip(loaded(z.cdouble(), x.double()), exact, strict=True):
        assert error_of(got, want) < 2e-15


def test_each_tier_and_instruction_set():
    def fn(z, x):
        return fft.ifft(z, norm="ortho"), fft.rfft2(x), fft.hfft(z, 15, dim=0)

    check(fn, torch.randn(5, 48, dtype=torch.complex64), torch.randn(6, 20, dtype=torch.float64), **CLOSE)


def whole_family(z, x):
    of_spectra = [getattr(fft, f"{kind}fft{dims}") for kind in ("", "i", "ir", "h") for dims in ("", "2", "n")]
    of_signals = [getattr(fft, f"{kind}fft{dims}") for kind in ("", "i", "r", "ih") for dims in ("", "2", "n")]
    resized = fft.fft(z, 7, 0, "forward"), fft.irfftn(z, (2, 9), (2, 0)), fft.rfft2(x, (8, 3), norm="ortho")
    shifted = fft.fftshift(z), fft.ifftshift(x, 1), fft.fftfreq(5, 0.5), fft.rfftfreq(6)
    return *(f(z) for f in of_spectra), *(f(x) for f in of_signals), *resized, *shifted


@pytest.mark.parametrize("decomposed", [False, True])
def test_the_whole_family_needs_no_pytorch(decomposed, tmp_path):
    args = torch.randn(4, 3, 5, dtype=torch.complex64).permute(2, 0, 1), torch.randn(3, 6, 4).mT
    path = save(tmp_path / "f.pt2", whole_family, *args, decomposed=decomposed)
    loaded = tiercel.load(path, {"fallback": False})
    torch.testing.assert_close(loaded(*args), whole_family(*args), check_stride=not decomposed, **CLOSE)


def test_bins_that_must_be_real_are(tmp_path):
    loaded = loaded_from("def f(x):\n    return fft_rfft(x)\n", tmp_path)
    for _ in range(2):
        assert not loaded(torch.randn(9, 400))[:, [0, 200]].imag.any()
        assert not torch.view_as_real(loaded(torch.zeros(9, 400)))[..., 0].signbit().any()


@pytest.mark.parametrize("length", [6, 67, 400])
@pytest.mark.parametrize("spoiler", [math.nan, math.inf])
def test_what_is_not_finite_reaches_its_own_row_and_no_other(length, spoiler, tmp_path):
    loaded, x = loaded_from("def f(x):\n    return fft_rfft(x)\n", tmp_path), torch.randn(4, length)
    x[1, 0] = x[2, 5] = spoiler
    for _ in range(2):
        assert torch.equal(loaded(x).isfinite(), fft.rfft(x).isfinite())


def test_windows():
    def fn():
        kinds = torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window
        windows = [kind(length, periodic) for kind in kinds for length in (0, 1, 2, 9) for periodic in (False, True)]
        return windows, torch.hamming_window(8, True, 0.6, 0.3, dtype=torch.float64), torch.hann_window(400)

    check(fn)


def round_trip(wave, window):
    spectra = torch.stft(wave, 48, 12, 40, window, return_complex=True)
    both_sides = torch.stft(
        wave[0], 40, window=window, center=False, normalized=True, onesided=False, return_complex=True
    )
    return spectra, both_sides, torch.istft(spectra, 48, 12, 40, window, length=190)


def test_the_short_time_transform():
    check(round_trip, torch.randn(2, 200), torch.hann_window(40), **CLOSE)


def test_windows_that_leave_gaps_cannot_be_inverted(tmp_path):
    loaded = loaded_from("def f(z, w):\n    return istft(z, 8, 8, 8, w)\n", tmp_path)
    with pytest.raises(RuntimeError, match="window overlap add min"):
        loaded(torch.randn(5, 4, dtype=torch.complex64), torch.hann_window(8))


def test_a_marked_function():
    args = torch.randn(2, 200), torch.hann_window(40)
    torch.testing.assert_close(assert_replays(settled(round_trip, *args), *args), round_trip(*args), **CLOSE)


def spectrogram(wave):
    return torch.stft(wave, 400, 160, window=torch.hann_window(400), return_complex=True).abs()


@pytest.mark.parametrize("decomposed", [False, True])
def test_the_command_makes_a_spectrogram(decomposed, tmp_path):
    wave = torch.randn(4000)
    path = save(tmp_path / "f.pt2", spectrogram, wave, decomposed=decomposed)
    np.save(tmp_path / "wave.npy", wave)
    done = command(
        "run", path, f"--input=wave={tmp_path}/wave.npy", "-o", tmp_path / "out", "--tier=baseline", "--repeat=2"
    )
    assert "the last ran on the baseline tier" in done.stderr
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "out/0.npy")), spectrogram(wave), **CLOSE)


def test_one_variant_serves_signals_of_any_length(tmp_path):
    body = "aten.stft.center(x, 400, 160, None, hann_window(400), True, 'reflect', False, None, True).abs()"
    (tmp_path / "f.tir").write_text(f"def f(x):\n    return {body}\n")
    loaded = tiercel.load(tmp_path / "f.tir", {"tier": "baseline"})
    for length in (2000, 2100, 2100):
        loaded(torch.randn(length))
    with counting() as gained:
        for length in (3000, 2500, 1777):
            assert_same(loaded, spectrogram, (torch.randn(length),), **CLOSE)
    assert (gained.calls, gained.host_ops) == ({"baseline": 3}, {})


def test_gradients():
    def convolve(x, kernel):
        return fft.irfft(fft.rfft(x, 24) * fft.rfft(kernel, 24))[..., :12], fft.ifft2(x).abs()

    check_gradients(convolve, torch.randn(3, 12, requires_grad=True), torch.randn(12, requires_grad=True))
