"""Doing before the first scan what gadgets leave until they are needed."""

import importlib
import pkgutil

import torch

from gadgets import steps
from pipelines.loading.loader import Pipeline


def warm_up(pipeline: Pipeline, device: torch.device) -> None:
    for step in pkgutil.iter_modules(steps.__path__, f"{steps.__name__}."):
        importlib.import_module(step.name)
    importlib.import_module("scipy.special")  # for a scan without a noise measurement
    for gadget in pipeline.values():
        if hasattr(gadget, "warm_up"):
            gadget.warm_up(device)
