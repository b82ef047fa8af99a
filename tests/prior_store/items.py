"""Stream items with just enough in them for the gadgets and outputs that use the store."""

import datetime as dt

import numpy as np
import torch
from ismrmrd.hdf5 import acquisition_header_dtype

from gadgets.items import Counters, Geometry, Reconstruction
from gadgets.scan.context import Context
from gadgets.scan.header import Header
from gadgets.scan.report import PriorUse, Provenance
from lggs_core.volume import Volume
from tests.prior_store.exams import GRID, make_exam


def make_context(store, seed=0, date=None, subject="P1", **header):
    """Equal seeds are the same raw data."""
    header = Header(date=date and dt.date.fromisoformat(date), **header)
    context = Context(header=header, store=store, subject=subject)
    context.fingerprint.add(np.random.default_rng(seed).standard_normal((3, 2, 32)))
    return context


def make_frame(grid=GRID, is_3d=False, **counters):
    return Geometry(
        grid=grid,
        recon_grid=grid,
        is_3d=is_3d,
        slice_thickness_mm=2.5,
        echo=torch.ones(grid.shape[2], dtype=torch.bool),
        counters=Counters(**counters),
        centre_header=np.zeros(1, acquisition_header_dtype)[0],
    )


def make_provenance(prior_generation=None, retrospective=False):
    prior = PriorUse(
        exam="0123456789ab",
        date="2025-01-01",
        chosen_because="the only usable exam",
        generation=prior_generation,
        transform=np.eye(4).tolist(),
        rotation_deg=0,
        shift_mm=0,
        match_score=0.9,
        coverage=1,
    )
    return Provenance(
        method="LGGS",
        nominal_acceleration=8,
        effective_acceleration=4.5,
        retrospective=retrospective,
        prior=None if prior_generation is None else prior,
    )


def make_reconstruction(grid=GRID, provenance=None, is_3d=False, **counters):
    return Reconstruction(
        volume=Volume(torch.from_numpy(make_exam(str(counters), grid=grid).image), grid),
        geometry=make_frame(grid, is_3d, **counters),
        provenance=provenance or make_provenance(),
        is_checked=True,
    )
