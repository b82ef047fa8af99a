from pathlib import Path

from typer.testing import CliRunner

from gadgets import BUILT_IN
from lggs.commands import app
from pipelines.loading.registry import find_gadget, properties_of, property_docs

PAGE = Path(__file__).parents[2] / "docs" / "gadgets.md"


def test_the_reference_is_not_stale():
    made = CliRunner().invoke(app, ["gadgets", "--markdown"]).stdout
    assert PAGE.read_text("utf-8") == made, "run: lggs gadgets --markdown > docs/gadgets.md"


def test_every_property_says_what_it_means():
    for gadget in map(find_gadget, BUILT_IN):
        assert property_docs(gadget).keys() >= properties_of(gadget).keys(), gadget
