"""Doing before the first scan what gadgets leave until they are needed."""

import importlib
import pkgutil

import torch

import gadgets
import lggs_core
from pipelines.loading.loader import Pipeline


def warm_up(pipeline: Pipeline, device: torch.device) -> None:
    modules = [
        *pkgutil.walk_packages(gadgets.__path__, "gadgets."),
        *pkgutil.iter_modules(lggs_core.__path__, "lggs_core."),
    ]
    for module in modules:
        importlib.import_module(module.name)
    for gadget in pipeline.values():
        if hasattr(gadget, "warm_up"):
            gadget.warm_up(device)
