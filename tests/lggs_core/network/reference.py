"""The method's equations as plain loops over pixels, in complex float64 NumPy."""

from itertools import product

import numpy as np
from scipy import signal


def window(size):
    return list(product(range(-(size // 2), size // 2 + 1), repeat=2))


def group_magnitude(u, v, valid, w, config, sharpness, floor):
    """ξ for a code u (M, row, column) and guide codes v (guide, M, row, column)."""
    _, rows, columns = u.shape
    xi = np.empty(u.shape)
    for i, j in product(range(rows), range(columns)):
        q = w["theta"] @ u[:, i, j]
        members = [u[:, (i + a) % rows, (j + b) % columns] for a, b in window(config.self_window)]
        scores = [-0.5 * np.linalg.norm(q - w["phi"] @ member) ** 2 for member in members]
        for g, (a, b) in product(range(len(v)), window(config.guide_window)):
            at = (i + a) % rows, (j + b) % columns
            if valid[g][at]:
                members.append(v[g][:, *at])
                key = w["phi"] @ members[-1]
                inner = (
                    abs(np.vdot(q, key)) if config.similarity == "phase-invariant" else np.vdot(q, key).real
                )
                scores.append(-0.5 * np.linalg.norm(q) ** 2 + inner - 0.5 * np.linalg.norm(key) ** 2)
        gamma = np.exp(sharpness * (np.array(scores) - max(scores)))
        gamma = (1 - floor) * gamma / gamma.sum()
        gamma[config.self_window**2 // 2] += floor
        xi[:, i, j] = w["beta"] @ np.sqrt(
            sum(g * abs(w["alpha"] @ m) ** 2 for g, m in zip(gamma, members, strict=True))
        )
    return xi


def analyse(x, filters):
    return np.array([signal.correlate2d(x, f.conj(), "same")[::2, ::2] for f in filters])


def synthesise(z, filters, shape):
    spread = np.zeros((len(z), *shape), complex)
    spread[:, ::2, ::2] = z
    return sum(signal.convolve2d(code, f.conj(), "same") for code, f in zip(spread, filters, strict=True))


def unroll(network, centred, normal, noise_std, rate, guides, valid):
    config = network.config
    p = {name: value.detach().numpy() for name, value in network.named_parameters()}
    a, b = (
        (p[name][:, 0] + 1j * p[name][:, 1]).reshape(config.n_layers - 1, -1, *[config.filter_size] * 2)
        for name in ("analysis", "synthesis")
    )
    x, before, z = centred, centred, 0
    for k in range(config.n_layers):
        gradient = normal(x) - centred
        if k > 0:
            gradient = gradient + synthesise(z, b[k - 1], x.shape)
            gradient = gradient + 3 * p["boost"][k - 1] * (gradient - normal(gradient))
        new = x - np.exp(p["log_step"][k]) * gradient + (k > 0) * p["momentum"][k - 1] * (x - before)
        if k == config.n_layers - 1:
            return new
        u = z + analyse(new + p["extrapolation"][k] * (new - x), a[k])
        xi = abs(u)
        if config.channel_groups and not config.attends:
            alpha = (p["w_alpha"][0] + 1j * p["w_alpha"][1])[..., 0]
            xi = np.tensordot(abs(p["w_beta"]), abs(np.tensordot(alpha, u, 1)), 1)
        if config.attends:
            w = {n: (p[f"w_{n}"][0] + 1j * p[f"w_{n}"][1])[..., 0] for n in ("theta", "phi", "alpha")}
            v = [analyse(guide, a[k]) for guide in guides]
            sharpness, floor = np.exp(p["log_sharpness"][k]), 1 / (1 + np.exp(-p["floor_logit"][k]))
            xi = group_magnitude(u, v, valid, w | {"beta": abs(p["w_beta"])}, config, sharpness, floor)
        tau = np.exp(p["log_threshold"][k]) + np.exp(p["log_noise_gain"][k]) * noise_std
        tau = tau * (rate / 4) ** p["rate_exponent"][k]
        z = u * np.minimum(1, tau[:, None, None] / xi)
        before, x = x, new
    raise AssertionError
