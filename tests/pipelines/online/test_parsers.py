"""The wire format, the queue behind it, and seeded fuzzing of everything that parses a peer's bytes."""

import io
import json
import os
import random
import re
import threading
from contextlib import suppress

import ismrmrd
import numpy as np
import pytest

from gadgets.scan.header import parse_header
from gadgets.scan.limits import check_header
from lggs_core.errors import LggsError
from pipelines.loading.loader import SHIPPED
from pipelines.online.catalogue import Catalogue
from pipelines.online.gadgetron import is_from_gadgetron
from pipelines.online.inbox import Inbox
from pipelines.online.incoming import Incoming
from pipelines.online.parameters import parse_parameters
from pipelines.online.wire import Id, Message, read_messages
from pipelines.outputs.mrd import bits_stored
from tests.pipelines.online.peers import CLOSE, WAVEFORM, name, parameters, query, readouts, sized

SPLINTERS = [
    b"\xff\xff\xff\xff",
    b"\0",
    b"-1",
    b"1e999",
    b"nan",
    b"<a>",
    b"&x;",
    b"@",
    b"\\ud800",
    b"[" * 3000,
]


def mutations(original, count):
    rng = random.Random(0)
    words = list(re.finditer(rb"[\w.-]+", original))
    for _ in range(count):
        changed = bytearray(original)
        for _ in range(rng.choice([1, 1, 2, 5])):
            start = rng.randrange(len(original))
            span = rng.choice([(start, start + rng.choice([0, 1, 4, 50])), rng.choice(words).span()])
            changed[slice(*span)] = rng.choice(
                [rng.randbytes(1), b"", rng.choice(SPLINTERS), rng.choice(words)[0]]
            )
        yield bytes(changed)


def n_accepted(parse, inputs):
    """Any other exception than ours fails the test."""
    count = 0
    for each in inputs:
        with suppress(LggsError):
            parse(each)
            count += 1
    return count


def receive(content):
    incoming = Incoming([message] for message in read_messages(io.BytesIO(content)))
    return incoming.config(), incoming.header(), incoming.parameters(), list(incoming.readouts())


@pytest.fixture(scope="module")
def stream(scan):
    image = b"\xfe\x03" + ismrmrd.Image.from_array(np.ones((2, 2), np.float32)).to_bytes()
    array = b"\x06\x04" + np.uint16([5, 0, 1]).tobytes() + np.uint64(2).tobytes() + bytes(8)
    lines = readouts(scan[20:23].with_data(lambda data: data[:1, :4]))
    opening = sized(2, "x") + sized(3, "<ismrmrdHeader/>") + parameters(subject="P1") + query("q", 1)
    return opening + WAVEFORM + lines + image + array + CLOSE


def test_a_stream_cut_at_any_byte_is_an_error(stream):
    assert len(receive(stream)[-1]) == 3
    assert n_accepted(receive, (stream[:n] for n in range(len(stream)))) == 0


def test_fuzzed_streams(stream):
    assert 0 < n_accepted(receive, mutations(stream, 3000)) < 3000


def test_fuzzed_headers(scan):
    def parse(xml):
        check_header(header := parse_header(xml))
        bits_stored(header)

    assert 0 < n_accepted(parse, mutations(scan.xml.encode(), 2000)) < 2000


def test_fuzzed_configs():
    catalogue = Catalogue(["unguided"], any_chain=True)

    def parse(xml):
        is_from_gadgetron(Message(Id.CONFIG_TEXT, xml))
        catalogue.by_text(xml)

    assert 0 < n_accepted(parse, mutations(SHIPPED["unguided"].read_bytes(), 1000)) < 1000


def test_fuzzed_parameters():
    text = json.dumps({"parameters": {"subject": "P1", "integers": True, "a.b": 1.5, "config": "lggs"}})

    def parse(content):
        (parse_parameters(Message(Id.TEXT, content).text).subject or "").encode()

    assert 0 < n_accepted(parse, mutations(text.encode(), 2000)) < 2000


@pytest.mark.parametrize(
    "text",
    [
        '{"subject": "P1"}',
        '{"parameters": {"subject": true}}',
        '{"parameters": {"subject": ["P1"]}}',
        '{"parameters": {"subject": "P1", "subject": "P2"}}',
        '{"parameters": {"subject": "P1\ufffd"}}',
    ],
)
def test_a_doubtful_subject_is_refused_without_being_quoted(text):
    with pytest.raises(LggsError) as raised:
        parse_parameters(text)
    assert "P1" not in str(raised.value)


def test_a_numeric_subject_keeps_its_digits():
    assert parse_parameters('{"parameters": {"subject": 1.10}}').subject == "1.10"


def test_a_lone_readout_is_handed_over_at_once_and_a_backlog_in_blocks(scan):
    source, sink = os.pipe()
    inbox = Inbox(os.fdopen(source, "rb"), 2**30, idle_s=60)
    batches = iter(inbox)
    with os.fdopen(sink, "wb") as pipe:
        pipe.write(name("lggs") + readouts(scan[:1]))
        pipe.flush()
        assert [len(next(batches)), len(next(batches))] == [1, 1]
        pipe.write(readouts(scan[1:]) + CLOSE)  # far more than a pipe holds, and nobody is taking batches
    assert inbox.wait_for_close(60)
    assert [len(batch) for batch in batches] == [15, 80]


def test_the_queue_is_bounded_by_bytes(scan):
    n_read, is_full = [], threading.Event()

    class Watched(io.BytesIO):
        def read(self, size):
            n_read.append(self.tell())
            if self.tell() > 20_000:
                is_full.set()
            return super().read(size)

    inbox = Inbox(Watched(readouts(scan[16:]) + CLOSE), 20_000)
    assert is_full.wait(60)
    assert not inbox.wait_for_close(0.1)
    assert max(n_read) < 30_000
    assert sum(map(len, inbox)) == 80
