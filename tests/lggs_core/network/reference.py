"""The method's equations for one plane, slowly and in complex float64 NumPy, with none of the product's code.

Images are (row, column), codes (channel, row, column), and `p` holds the parameters by name.
"""

from itertools import product

import numpy as np
from numpy.fft import fft2, fftfreq, fftshift, ifft2, ifftshift
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, softmax


def unroll(config, p, centred, mean, maps, mask, noise_std, guides, valid):
    """In the paper's order: x⁺, u, z⁺. `maps` are by coil, and `guides` and `valid` by slice."""

    def normal(x):
        kspace = mask * fftshift(fft2(ifftshift(maps * x, (1, 2))), (1, 2))
        return (maps.conj() * fftshift(ifft2(ifftshift(kspace, (1, 2))), (1, 2))).sum(0)

    scan = scan_features(centred + normal(np.full(centred.shape, mean)), mask, noise_std)
    is_clear = ~patches(~valid, config.filter_size, 2).any((-2, -1))
    x, before, z, gain, bias = centred, centred, 0, 1, np.zeros(is_clear.shape)
    for k in range(config.n_layers):
        gradient, momentum = normal(x) - centred, 0
        if k > 0:
            gradient = gradient + synthesise(p["synthesis"][k - 1], z, x.shape)
            gradient = gradient + 3 * p["preconditioning"][k - 1] * (gradient - normal(gradient))
            momentum = p["momentum"][k - 1] * (x - before)
        before, x = x, x - np.exp(p["log_step"][k]) * gradient + momentum
        if k == config.n_layers - 1:
            return x

        if config.guide_fit and config.n_guides and k == config.n_layers // 2:
            guides = fitted(guides, valid, x)
        if config.steering_channels and k % config.steering_every == 0:
            gain, bias = steering(p, k // config.steering_every, x, mean, guides, valid, scan)

        u = z + analyse(p["analysis"][k], x + p["extrapolation"][k] * (x - before))
        xi = abs(u)
        if config.attends:
            v = [analyse(p["analysis"][k], guide) for guide in guides]
            if k % config.attention_every == 0:
                gamma = adjacency(config, p, k, u, v, np.where(is_clear, bias, -np.inf))
            xi = group_magnitude(config, p, u, v, gamma)
        elif config.channel_groups:
            xi = np.tensordot(abs(p["w_beta"]), abs(project(p["w_alpha"], u)), 1)
        tau = np.exp(p["log_threshold"][k]) + np.exp(p["log_noise_gain"][k]) * noise_std
        tau = tau * (mask.size / mask.sum() / 4) ** p["rate_exponent"][k]
        z = u * np.minimum(1, gain * tau[:, None, None] / xi)
    raise AssertionError


def widely_linear(parts):
    """W and V (out, in · tap) of x ↦ W x + V x̄, from their real and imaginary parts. V may be absent."""
    w, *v = (parts[::2] + 1j * parts[1::2]).reshape(-1, parts.shape[1], parts[0, 0].size)
    return w, v[0] if v else 0 * w


def project(parts, code):
    w, v = widely_linear(parts)
    return np.tensordot(w, code, 1) + np.tensordot(v, code.conj(), 1)


def patches(images, size, stride):
    """(..., row, column, size, size) around every `stride`-th pixel, with zeros beyond the image."""
    padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [((size - 1) // 2, size // 2)] * 2)
    return sliding_window_view(padded, (size, size), (-2, -1))[..., ::stride, ::stride, :, :]


def analyse(parts, x):
    around = patches(x, round(parts.shape[-1] ** 0.5), 2)
    return project(parts, np.moveaxis(around.reshape(*around.shape[:2], -1), -1, 0))


def synthesise(parts, z, shape):
    """The adjoint of `analyse`: each latent pixel adds the patch Wᴴ z + Vᵀ z̄."""
    (w, v), size = widely_linear(parts), round(parts.shape[-1] ** 0.5)
    padded = np.zeros(np.add(shape, size - 1), complex)
    for i, j in np.ndindex(z.shape[1:]):
        patch = w.conj().T @ z[:, i, j] + v.T @ z[:, i, j].conj()
        padded[2 * i : 2 * i + size, 2 * j : 2 * j + size] += patch.reshape(size, size)
    return padded[size // 2 :, size // 2 :][: shape[0], : shape[1]]


def members(config, n_guides, i, j, shape):
    """The group of a latent pixel as (source, row, column), where source 0 is the image and g + 1 a guide."""
    for source, size in enumerate([config.self_window] + [config.guide_window] * n_guides):
        for a, b in product(range(-(size // 2), size // 2 + 1), repeat=2):
            yield source, (i + a) % shape[0], (j + b) % shape[1]


def adjacency(config, p, k, u, v, bias):
    """Γ of each latent pixel, in the order of `members`."""
    queries, keys = project(p["w_theta"], u), [project(p["w_phi"], code) for code in (u, *v)]
    sharpness, floor, gamma = np.exp(p["log_sharpness"][k]), expit(p["floor_logit"][k]), {}
    for i, j in np.ndindex(u.shape[1:]):
        q, group, logits = queries[:, i, j], list(members(config, len(v), i, j, u.shape[1:])), []
        for source, *at in group:
            key = keys[source][:, *at]
            if source and config.similarity == "phase-invariant":
                key = key * np.exp(-1j * np.angle(np.vdot(q, key)))  # the phase that brings it nearest
            score = -0.5 * np.linalg.norm(q - key) ** 2
            logits.append(sharpness * score + (bias[source - 1, *at] if source else 0))
        gamma[i, j] = (1 - floor) * softmax(logits)
        gamma[i, j][group.index((0, i, j))] += floor
    return gamma


def group_magnitude(config, p, u, v, gamma):
    energies, xi = [abs(project(p["w_alpha"], code)) ** 2 for code in (u, *v)], np.empty(u.shape)
    for (i, j), weights in gamma.items():
        group = [energies[source][:, *at] for source, *at in members(config, len(v), i, j, u.shape[1:])]
        xi[:, i, j] = abs(p["w_beta"]) @ np.sqrt(weights @ group)
    return xi


def fitted(guides, valid, x):
    """The middle slice w becomes w + Σ_j c_j f_j, by a weighted ridge regression for each 16 × 16 cell."""
    middle = len(guides) // 2
    w, features = guides[middle], [np.ones(x.shape), guides[middle]]
    for axis in (1, 2, 0) if len(guides) > 2 else (1, 2):
        before, after = (
            np.where(np.roll(valid, step, axis), np.roll(guides, step, axis), guides)[middle]
            for step in (1, -1)
        )
        features += [(after - before) / 2, after - 2 * w + before]
    features = np.array(features) * valid[middle]

    cell_of, n_cells = np.indices(x.shape) // 16, [-(-n // 16) for n in x.shape]
    correction = np.zeros(x.shape, complex)
    for cell in np.ndindex(*n_cells):
        window = np.exp(-0.5 * sum((np.indices(n_cells)[d] - cell[d]) ** 2 for d in (0, 1)) / 1.5**2)
        weighted = features.conj() * window[*cell_of] / window.sum() / 16**2
        gram = np.einsum("irc,jrc->ij", weighted, features).real + 1e-4 * np.eye(len(features))
        c = np.linalg.solve(gram, np.einsum("irc,rc->i", weighted, x - w).real)
        tents = (  # between the cells' centres, c is bilinear
            np.interp(np.arange(n), 16 * np.arange(count) + 7.5, np.arange(count) == index)
            for n, count, index in zip(x.shape, n_cells, cell, strict=True)
        )
        correction += np.outer(*tents) * np.tensordot(c, features, 1)
    return np.array([guide + (g == middle) * correction for g, guide in enumerate(guides)])


def steering(p, n, x, mean, guides, valid, scan):
    """The factor on τ and the bias on each guide's scores, from the steering's `n`-th run."""

    def convolve(name, features):
        filters, bias = p[f"steering.{name}.filters"][0], p[f"steering.{name}.bias"]
        size = round(filters.shape[-1] ** 0.5)
        filters = filters.reshape(*filters.shape[:2], size, size)
        return np.einsum("oiab,ircab->orc", filters, patches(features, size, 1)) + bias[:, None, None]

    def edges(name, images):
        parts = p[f"steering.{name}.filters"][0]
        filters = (parts[:, ::2] + 1j * parts[:, 1::2]).reshape(len(parts), -1, 6, 6)
        filters = filters - filters.mean((2, 3), keepdims=True)
        return np.einsum("oiab,ircab->orc", filters.conj(), patches(images, 6, 2)).real / 0.03

    def relu(features):
        return np.maximum(features, 0)

    seen, change, covered = edges("image", x[None]), np.zeros(x.shape), np.zeros(x.shape)
    if len(guides):
        changes = (guides - x) * valid
        seen = seen + edges("changes", changes)
        change, covered = changes[len(guides) // 2].real, valid[len(guides) // 2]
    conditions = [log_level(abs(x + mean)), np.log1p(abs(halved(change)) / 0.03), halved(covered), *scan]
    h = relu(convolve("fine", np.log1p(abs(seen)) - 0.7) + convolve("conditioning", np.array(conditions)))
    far = convolve("wide", relu(convolve("coarse", halved(h))))
    row, column = np.indices(h.shape[1:]) // 2
    h = h + relu(convolve("joint", relu(h + far[:, row, column])))
    gain = np.exp(convolve(f"gains.{n}", h).clip(-4, 4))
    return gain, convolve(f"score_biases.{n}", h) if len(guides) else 0


def scan_features(zero_filled, mask, noise_std):
    """The image of the 24 central lines, and constant maps of the noise level and of the mask's form."""
    rows, columns = mask.shape
    radius = np.hypot(fftfreq(rows)[:, None], fftfreq(columns)) * rows / 12
    hann = np.where(radius < 1, (1 + np.cos(np.pi * radius)) / 2, 0)
    blurred = log_level(abs(ifft2(hann * fft2(zero_filled))))
    constants = (
        np.log(np.clip(noise_std / 0.02, 0.1, 10)),
        np.log(4 * mask.mean()),
        2 * hann[~ifftshift(mask)].sum() / hann.sum(),
        mask.var(1).mean() / mask.mean(),
    )
    return [blurred, *(np.full(blurred.shape, constant) for constant in constants)]


def log_level(magnitude):
    return np.log(halved(magnitude) / 0.3 + 0.1)


def halved(images):
    """The mean of each 2 × 2 cell, or of the part of it that is in the image."""
    return patches(1.0 * images, 2, 2).sum((-2, -1)) / patches(np.ones(images.shape), 2, 2).sum((-2, -1))
