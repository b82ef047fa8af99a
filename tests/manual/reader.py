"""Doing what a page says, block by block, in the working folder."""

import io
import os
import re
import shlex
import subprocess
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryFile

from tests.lggs.command import run_lggs
from tests.manual.pages import PAGES, blocks

NOT_RUN = {
    "python3 -m venv": "installs packages; .ci/run and .ci/installs do that",
    "docker ": "needs Docker",
    "SLURMCluster": "needs SLURM",
    "torchrun ": "needs several GPUs or machines",
    "tensorboard --logdir": "serves a browser until it is stopped",
    "subjects/OWNER": "a folder's layout",
    "x⁺ = x": "equations",
    "s_gj = ": "equations",
}
"""Why a shell line, or a block of another language, that holds this text cannot run here."""

PROMISES = {"guided by": "; guided by exam", "stored as": "; stored as a prior"}
"""What a command must print if its comment says this."""

_WARNING = re.compile("warning: (?!the scheduler has no workers yet)")  # they may still be starting
_PLACEHOLDER = re.compile(r" \[?[A-Z]{3,}\b")


def is_excused(text):
    return any(key in text for key in NOT_RUN)


def is_synopsis(line):
    """test_text.py checks these against the command line's own parser."""
    return line.startswith(("lggs ", "python -m benchmarks.")) and _PLACEHOLDER.search(line.partition("#")[0])


class Reader(ExitStack):
    """A page's test prepares its files, fills in what it needs of these attributes, and calls `follow`."""

    def __init__(self):
        super().__init__()
        self.options = {}
        """More arguments for an `lggs` subcommand, to make it small or to give it a port."""

        self.programs = {"mkdir": lambda words, piped: subprocess.run(words, check=True).stdout}
        """The other programs that may be run. Each takes its words and its input, and gives its output."""

        self.languages = {"sh": self._shell, "indented": self._shell, "python": self._python}
        self.variables = {}
        self.endings = {}
        """More text for a saved file."""

        self.printed = ""

    def follow(self, page):
        for block in blocks(PAGES[page]):
            if saved := re.search(r"[Ss]ave this as `(.+?)`[^.]*:$", block.lead_in):
                Path(saved[1]).write_text(block.text + self.endings.get(saved[1], ""))
            elif added := re.search(r"[Aa]dd this to `(.+?)` after `(\w+)`:$", block.lead_in):
                head, gadget, tail = re.split(
                    f"({added[2]}</classname></gadget>)", Path(added[1]).read_text()
                )
                Path(added[1]).write_text(head + gadget + block.text + tail)
            elif block.language == "sh" or not is_excused(block.text):
                assert block.language in self.languages, f"nothing runs this block:\n{block.text}"
                self.languages[block.language](block)

    def lggs(self, words, piped=b""):
        """A warning fails too: nobody who follows the manual should get one."""
        output, errors = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
        with redirect_stdout(output), redirect_stderr(errors), _standard_input(piped):
            status = run_lggs(*words[1:], *self.options.get(words[1], []))
        self.printed = output.buffer.getvalue().decode(errors="replace") + errors.getvalue()
        assert not status, f"{shlex.join(words)}\n{errors.getvalue()}{status}"
        assert not _WARNING.search(errors.getvalue()), f"{shlex.join(words)}\n{errors.getvalue()}"
        return output.buffer.getvalue()

    def _python(self, block):
        exec(block.text, self.variables)

    def _shell(self, block):
        for line in block.lines:
            if is_excused(line) or is_synopsis(line):
                continue
            command, _, comment = line.partition(" # ")
            piped = b""
            for stage in command.split(" | "):
                words = [found for word in shlex.split(stage) for found in _expanded(word)]
                assert words[0] in ("lggs", *self.programs), f"nothing runs this line: {line}"
                piped = self.programs.get(words[0], self.lggs)(words, piped)
            for promise, sign in PROMISES.items():
                assert promise not in comment or sign in self.printed, f"{line}\n{self.printed}"


def _expanded(word):
    return (sorted(map(str, Path().glob(word))) if "*" in word else []) or [word]


@contextmanager
def _standard_input(content):
    """By its descriptor, which is how a stream is read."""
    with TemporaryFile(buffering=0) as file, os.fdopen(os.dup(0)) as before:
        file.write(content)
        file.seek(0)
        os.dup2(file.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(before.fileno(), 0)
