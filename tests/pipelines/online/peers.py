"""Stand-ins for the programs at the other end. They share no encoding or decoding code with lggs."""

import io
import json
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from xml.etree import ElementTree

import ismrmrd
import numpy as np

from pipelines.loading.loader import SHIPPED
from pipelines.online.catalogue import Catalogue
from pipelines.online.limits import Limits
from pipelines.online.server import Server
from pipelines.online.service import Service

PATIENCE_S = 120
CLOSE = struct.pack("<H", 4)
WAVEFORM = struct.pack("<H", 1026) + ismrmrd.Waveform.from_array(np.ones((3, 5), np.uint32)).to_bytes()


def name(text):
    return struct.pack("<H1024s", 1, text.encode())


def sized(number, text, end=b""):
    body = (text if isinstance(text, bytes) else text.encode()) + end
    return struct.pack("<HI", number, len(body)) + body


def parameters(**values):
    return sized(5, json.dumps({"version": "1.1.0", "parameters": values}), b"\0")


def query(text, correlation):
    return struct.pack("<HQQQ", 6, 0, correlation, len(text)) + text.encode()


def acquisitions(scan):
    for header, data in zip(scan.headers, scan.data, strict=True):
        acquisition = ismrmrd.Acquisition(ismrmrd.AcquisitionHeader.from_buffer_copy(header.tobytes()))
        acquisition.resize(data.shape[1], data.shape[0], header["trajectory_dimensions"])
        acquisition.data[:] = data
        yield acquisition


def readouts(scan):
    return b"".join(struct.pack("<H", 1008) + each.to_bytes() for each in acquisitions(scan))


def whole(scan, config="lggs", /, **values):
    extra = parameters(**values) if values else b""
    return name(config) + sized(3, scan.xml) + extra + readouts(scan) + CLOSE


def inner_config(xml=None):
    """What Gadgetron hands to an external: its own <configuration>, without comments."""
    root = ElementTree.fromstring(xml or SHIPPED["lggs"].read_text())
    return '<?xml version="1.0"?>\n' + ElementTree.tostring(
        root.find("stream/external/configuration"), "unicode"
    )


@dataclass
class Reply:
    ids: list = field(default_factory=list)
    images: list = field(default_factory=list)
    texts: list = field(default_factory=list)
    responses: dict = field(default_factory=dict)

    @property
    def pixels(self):
        return np.concatenate([image.data[0] for image in self.images])

    @property
    def error(self):
        assert self.ids[-1] == 4
        return next((text for text in self.texts if text.startswith("ERROR") or 8 in self.ids), None)


def read_reply(stream):
    reply = Reply()
    while reply.ids[-1:] != [4] and (start := stream.read(2)):
        reply.ids.append(number := struct.unpack("<H", start)[0])
        if number == 1022:
            reply.images.append(ismrmrd.Image.deserialize_from(stream.read))
        elif number in (3, 5, 8):
            length = int.from_bytes(stream.read(8 if number == 8 else 4), "little")
            reply.texts.append(stream.read(length).decode())
        elif number == 7:
            correlation, length = struct.unpack("<QQ", stream.read(16))
            reply.responses[correlation] = stream.read(length).decode()
        else:
            assert number == 4
    return reply


def reply_in(content):
    return read_reply(io.BytesIO(content))


def dial(server):
    return socket.create_connection(("127.0.0.1", getattr(server, "port", server)), PATIENCE_S)


def converse(peer, *parts, then_hang_up=False):
    """Send while reading, as both public clients do. A failed send fails the test, as it would abort them."""

    def send():
        for part in parts:
            peer.sendall(part)
        if then_hang_up:
            peer.shutdown(socket.SHUT_WR)

    with peer, peer.makefile("rb") as stream, ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        reply = read_reply(stream)
        sending.result()
    return reply


def talk(server, *parts, then_hang_up=False):
    return converse(dial(server), *parts, then_hang_up=then_hang_up)


@contextmanager
def serving(store, catalogue=None, **limits):
    with Server(Service(catalogue or Catalogue(), Limits(**limits), store, "cpu"), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
