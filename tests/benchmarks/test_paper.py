import shutil
from dataclasses import replace

import pytest
import torch

from benchmarks import bart
from benchmarks.paper import forms
from benchmarks.paper.baselines import VariationalNetwork
from lggs_core.fourier import fft
from lggs_core.network.guide import Guide
from lggs_core.nifti import make_nifti
from lggs_core.sense import SenseOperator
from lggs_core.simulation.head import Head, axial_grid
from lggs_core.training.recipe import Source


def test_l_tgvns_guide_acts_only_on_what_was_not_measured():
    network = VariationalNetwork(replace(forms.FORMS["L-TGVN"], n_layers=2))
    torch.nn.init.normal_(network.guides[-1].last.weight)
    mask = (torch.arange(40) % 4 == 0)[None, :, None]
    operator = SenseOperator(torch.ones(1, 1, 1, 40, 24, dtype=torch.cfloat), mask)
    measured = operator.normal(torch.randn(1, 1, 40, 24, dtype=torch.cfloat))
    guide = Guide(torch.randn(1, 3, 40, 24, dtype=torch.cfloat), torch.ones(1, 3, 40, 24) > 0)
    change = network(measured, 0, operator, torch.zeros(1), guide) - measured
    assert 0 < operator.normal(change).norm() < 0.05 * change.norm()


@pytest.mark.slow
def test_the_products_loop_trains_a_baseline(tmp_path, monkeypatch):
    head = Head().sample(axial_grid(3, pixel_mm=1.6))
    make_nifti(head.data.numpy(), head.grid).to_filename(tmp_path / "head.nii")
    monkeypatch.setitem(forms.FORMS, "L-TGVN", replace(forms.FORMS["L-TGVN"], n_layers=2, n_filters=2))
    network = forms.trained("L-TGVN", [Source(files="*.nii")], tmp_path, 4, tmp_path, torch.device("cpu"))
    assert all(unet.last.weight.any() for unet in (*network.refiners, *network.guides))


@pytest.mark.skipif(not shutil.which("bart"), reason="needs BART")
@pytest.mark.parametrize("shape", [(33, 35), (32, 34)])
def test_barts_image_lies_on_our_grid(shape):
    image = 1 + torch.rand(shape)
    coils = torch.tensor([0.6, 0.8j])[:, None, None]
    kspace = fft(coils * image)[None]
    result = bart.pics(kspace, bart.ecalib(kspace), 1e-4).abs()
    assert torch.corrcoef(torch.stack([result.flatten(), image.flatten()]))[0, 1] > 0.9
