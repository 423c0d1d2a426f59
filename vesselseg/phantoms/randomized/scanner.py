"""What a scanner does to a scene. Tissue is about 0 and blood about 1, before and after."""

from dataclasses import dataclass

import numpy as np

from vesselseg.phantoms.randomized.draws import blurred, log_uniform, smooth_field, white_noise

# How common each kind is among other scans, and among optical ones.
_NOISE_SHARES = {
    "ct": (0.45, 0.05),
    "mr": (0.35, 0.05),
    "photons": (0.12, 0.55),
    "few photons": (0.02, 0.13),
    "speckle": (0.06, 0.22),
}


@dataclass(frozen=True)
class Scanner:
    noise: str  # a key of `_NOISE_SHARES`
    dark: float  # how far below the tissue no signal lies. Only CT goes lower.
    optical: bool  # fluorescence: little but the vessels shines, and they differ widely in brightness
    thickness: float  # of a slice


def draw_scanner(thickness: float, rng: np.random.Generator) -> Scanner:
    optical = rng.random() < (0.45 if thickness > 2 else 0.17)
    noise = rng.choice(list(_NOISE_SHARES), p=[shares[optical] for shares in _NOISE_SHARES.values()])
    dark = log_uniform(rng, 0.01, 0.3) if optical else log_uniform(rng, 0.15, 2)
    return Scanner(str(noise), dark, optical, thickness)


def acquire(scene: np.ndarray, scanner: Scanner, calibre: float, rng: np.random.Generator) -> np.ndarray:
    """Vessels of a larger `calibre` stay visible under more noise and blur."""
    thickness, dark = scanner.thickness, scanner.dark
    sigmas = log_uniform(rng, 0.35, min(0.7 + 0.3 * calibre, 2)) * np.exp(rng.normal(0, 0.12, 3))
    sigmas[0] *= (log_uniform(rng, 1, 3) if rng.random() < 0.3 else 1) / thickness**0.7
    signal = blurred(scene, sigmas)
    if rng.random() < 0.15:  # light that is scattered or out of focus
        signal += rng.uniform(0.1, 0.5) * blurred(signal, rng.uniform(2, 7) / np.array([thickness, 1, 1]))
    if rng.random() < 0.1:  # the overshoot of a sharp kernel
        signal += rng.uniform(0.3, 1.2) * (signal - blurred(signal, [1.5 / thickness, 1.5, 1.5]))

    signal += dark
    signal *= np.exp(rng.uniform(0, 0.2) * smooth_field(rng, signal.shape, 60))
    if rng.random() < 0.12:  # bands between slabs, or the stripes of a light sheet
        grain = np.roll([log_uniform(rng, 1, 12), 500, rng.choice([3, 500])], rng.integers(3))
        signal *= np.exp(min(rng.uniform(0, 0.12) / dark, 0.15) * smooth_field(rng, signal.shape, grain))
    level = log_uniform(rng, 0.015, min(0.14 + 0.06 * calibre, 0.4)) * (0.5 if scanner.optical else 1)
    signal = _noisy(signal, dark, level, scanner.noise, rng)
    if scanner.noise != "ct" and rng.random() < 0.3:
        power = log_uniform(rng, 0.6, 1.7)
        signal = np.maximum(signal, 0) ** power
        signal = (signal - dark**power) / ((1 + dark) ** power - dark**power)
    else:
        signal -= dark
    return _stored(signal, rng)


def _noise(rng: np.random.Generator, shape: tuple[int, ...], grain: np.ndarray | None) -> np.ndarray:
    if grain is None:
        return white_noise(rng, shape)
    noise = blurred(white_noise(rng, shape), grain)
    return noise / noise[::2, ::2].std()


def _noisy(signal: np.ndarray, dark: float, level: float, kind: str, rng: np.random.Generator) -> np.ndarray:
    grain = None
    if rng.random() < 0.55:  # interpolation, or a soft reconstruction kernel
        width = log_uniform(rng, 0.45, 1.2) if rng.random() < 0.8 else rng.uniform(1.2, 2.5)
        grain = width * np.array([rng.choice([0.1, 1]), 1, rng.choice([1, 1, 1, 2])])
        level /= max(1.2 * width, 1)
    first = _noise(rng, signal.shape, grain)
    if kind == "ct":
        return signal + level * first
    if kind == "mr":
        return np.sqrt((signal + level * first) ** 2 + (level * _noise(rng, signal.shape, grain)) ** 2)
    signal = np.maximum(signal, 0)
    if kind == "photons":
        return signal + level * (np.sqrt(signal / (dark + 0.5)) + 0.1) * first
    if kind == "few photons":
        gain = max(log_uniform(rng, 3, 40), 10 * dark)
        return rng.poisson(gain * signal).astype(np.float32) / gain
    speckle = np.sqrt(first**2 + _noise(rng, signal.shape, grain) ** 2) / 1.25
    return signal * (1 + min(rng.uniform(0.4, 1.2), 0.6 / dark) * (speckle - 1)) + 0.3 * level * first


def _stored(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.25:  # saturated
        ceiling = log_uniform(rng, 0.38, 1.1)
        signal = np.minimum(signal / ceiling, 1)
    if rng.random() < 0.12:
        signal = np.maximum(signal, rng.uniform(-0.3, 0.1))
    if rng.random() < 0.15:
        steps = log_uniform(rng, 8, 60)
        signal = np.rint(signal * steps) / steps
    if rng.random() < 0.06:
        signal.put(rng.integers(signal.size, size=rng.integers(1, 12)), log_uniform(rng, 1, 20))
    return signal
