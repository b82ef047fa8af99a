"""Whether a registered prior shows the same head as the scan, in the same contrast."""

from lggs_core.registration.alignment import Alignment
from lggs_core.registration.texture import blur, texture
from lggs_core.registration.views import magnitude, prior_view, scan_view
from lggs_core.volume import Preview, Volume

SAME_HEAD = 0.6


def match_score(prior: Volume, scan: Preview, alignment: Alignment) -> float:
    view = scan_view(magnitude(scan.volume, 2))
    seen = prior_view(magnitude(prior, 2), scan, view.grid, alignment.transform)
    inside = (blur(view.head.float(), view.grid, 10) > 0.9) & seen.valid
    a, b = (texture(v.image, v.grid, 3)[inside] for v in (view, seen))
    return float(a @ b / (a.norm() * b.norm()).clamp(min=1e-6))
