"""What the manual names without running it: links, commands, options, properties and Python objects."""

import argparse
import pkgutil
import re
import runpy
import shlex
from urllib.parse import urlsplit

import pytest
import typer

from lggs.commands import app
from pipelines.loading.loader import SHIPPED, load_pipeline
from pipelines.loading.registry import find_gadget, known_gadgets, properties_of
from tests.manual.pages import PAGES, ROOT, anchors, blocks, inline_code, links
from tests.manual.reader import NOT_RUN

each_page = pytest.mark.parametrize("page", sorted(PAGES))


def code_in(page):
    lines = [line.partition(" # ")[0] for block in blocks(PAGES[page]) for line in block.lines]
    return lines + inline_code(PAGES[page])


def options_of(command):
    own = {"--help", *(option for parameter in command.params for option in parameter.opts)}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


@each_page
def test_links_lead_somewhere(page):
    for link in filter(lambda link: not link.scheme, map(urlsplit, links(PAGES[page]))):
        target = PAGES[page].parent / link.path if link.path else PAGES[page]
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in links(PAGES["README"])} >= {*PAGES.values()} - {PAGES["README"]}


@each_page
def test_commands_and_their_options_exist(page):
    for line in code_in(page):
        for words in map(
            str.split, re.findall(r"(?:^|bin/|\| |python |\")lggs ([^|&\"]\S*(?: [^|&\"]\S*)*)", line)
        ):
            command = typer.main.get_command(app)
            while words and hasattr(command, "commands") and not words[0].startswith("-"):
                assert words[0] in command.commands, line
                command = command.commands[words.pop(0)]
            assert {*re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(words))} <= options_of(command), line


@each_page
def test_options_that_stand_alone_exist(page):
    benchmarks = "".join(path.read_text("utf-8") for path in ROOT.glob("benchmarks/**/*.py"))
    known = options_of(typer.main.get_command(app)) | {*re.findall(r'"(--[a-z-]+)"', benchmarks)}
    assert {code.split()[0] for code in inline_code(PAGES[page]) if code.startswith("--")} <= known


@each_page
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_benchmarks_take_the_arguments_shown(page, monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse(parser, arguments)
        parser.exit(0)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    for line in code_in(page):
        if line.startswith("python -m benchmarks."):
            _, _, module, *arguments = shlex.split(line)
            with pytest.raises(SystemExit, match=r"^0$"):
                runpy.run_module(module, run_name="__main__")


def test_properties_exist():
    gadgets = {name: find_gadget(name) for name in known_gadgets()}
    gadgets |= {
        name: type(gadget) for pipeline in SHIPPED for name, gadget in load_pipeline(pipeline).items()
    }
    for page in PAGES:
        for gadget, name in re.findall(r"(?:^| |\")(\w+)\.(\w+)", "\n".join(code_in(page)), re.MULTILINE):
            if gadget in gadgets and name not in ("nii", "npy"):
                assert name in properties_of(gadgets[gadget]), f"{page}: {gadget}.{name}"


@each_page
def test_python_objects_exist(page):
    for code in inline_code(PAGES[page]):
        if re.fullmatch(r"(gadgets|lggs|lggs_core|pipelines|prior_store)(\.\w+)+", code):
            pkgutil.resolve_name(code)


def test_every_excuse_is_needed():
    examples = "".join(block.text for path in PAGES.values() for block in blocks(path))
    assert [key for key in NOT_RUN if key not in examples] == []
