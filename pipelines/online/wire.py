"""MRD messages as bytes. Every length is checked before it is read, since the peer is not trusted."""

import math
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO, NamedTuple

from gadgets.scan.flags import COMPRESSED
from lggs_core.errors import LggsError

MAX_TEXT_BYTES = 4 * 2**20
MAX_DATA_BYTES = 64 * 2**20
"""Twice a readout of the most coils and samples that a scan may have, and far above a waveform or slice."""

NAME_BYTES = 1024
READOUT_HEADER_BYTES = 340


class Id(IntEnum):
    CONFIG_NAME = 1
    CONFIG_TEXT = 2
    HEADER = 3
    CLOSE = 4
    TEXT = 5
    QUERY = 6
    RESPONSE = 7
    ERROR = 8
    READOUT = 1008
    IMAGE = 1022
    WAVEFORM = 1026
    ARRAY = 1030


class Message(NamedTuple):
    id: Id
    body: bytes
    """Text without its length and padding; else as it came, but a readout without its trajectory."""

    tag: tuple[int, ...] = ()
    """A readout's (coil, sample) shape, or a query's correlation id."""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")


_GADGETRON_BUFFERS = (1023, 1024, 1050)
_COMPRESSED_BITS = sum(1 << flag - 1 for flag in COMPRESSED)
_ITEM_BYTES = {1: 2, 2: 2, 3: 4, 4: 4, 5: 4, 6: 8, 7: 8, 8: 16}
"""By MRD data type."""

_READOUT_FIELDS = struct.Struct("<2xQ24xH2xH136xH")
"""flags, number_of_samples, active_channels, trajectory_dimensions."""


def read_messages(stream: BinaryIO) -> Iterator[Message]:
    """Up to CLOSE. A stream may be empty, but one that ends anywhere else is an error."""
    reader = _Reader(stream)
    if start := reader.up_to(1):
        number = int.from_bytes(start + reader.exactly(1), "little")
        while number != Id.CLOSE:
            yield reader.message(number)
            (number,) = reader.unpack("<H")


def encode(kind: Id, body: bytes = b"", correlation: int = 0) -> bytes:
    match kind:
        case Id.CONFIG_NAME:
            if len(body) >= NAME_BYTES:
                raise LggsError(f"a pipeline's name must be shorter than {NAME_BYTES} bytes")
            return struct.pack(f"<H{NAME_BYTES}s", kind, body)
        case Id.CONFIG_TEXT | Id.HEADER | Id.TEXT:
            return struct.pack("<HI", kind, len(body)) + body
        case Id.RESPONSE:
            return struct.pack("<HQQ", kind, correlation, len(body)) + body
        case Id.ERROR:
            return struct.pack("<HQ", kind, len(body)) + body
    return struct.pack("<H", kind) + body


class _Reader:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def message(self, number: int) -> Message:
        match number:
            case Id.READOUT:
                return self._readout()
            case Id.CONFIG_NAME:
                return Message(Id.CONFIG_NAME, self.exactly(NAME_BYTES).partition(b"\0")[0])
            case Id.CONFIG_TEXT | Id.HEADER | Id.TEXT:
                return Message(Id(number), self._text("<I"))
            case Id.ERROR:
                return Message(Id.ERROR, self._text("<Q"))
            case Id.QUERY:
                _, correlation = self.unpack("<QQ")
                return Message(Id.QUERY, self._text("<Q"), (correlation,))
            case Id.IMAGE:
                header = self.exactly(198 + 8)
                data_type, *shape, n_meta_bytes = struct.unpack("<2xH12x3H12xH162xQ", header)
                meta = self.exactly(n_meta_bytes, MAX_TEXT_BYTES)
                return Message(Id.IMAGE, header + meta + self._array(data_type, shape))
            case Id.WAVEFORM:
                header = self.exactly(40)
                shape = list(struct.unpack_from("<2H", header, 28))
                return Message(Id.WAVEFORM, header + self._array(3, shape))
            case Id.ARRAY:
                data_type, _, rank = self.unpack("<3H")
                if rank > 32:
                    raise LggsError(f"an array declares {rank} dimensions")
                return Message(Id.ARRAY, self._array(data_type, list(self.unpack(f"<{rank}Q"))))
        if number in _GADGETRON_BUFFERS:
            raise LggsError(
                f"message id {number} is sorted k-space or images: put lggs first in the <stream>"
            )
        raise LggsError(f"unknown message id {number}: this is not an ISMRMRD version 1 stream")

    def _readout(self) -> Message:
        header = self.exactly(READOUT_HEADER_BYTES)
        flags, n_samples, n_coils, n_dimensions = _READOUT_FIELDS.unpack_from(header)
        if flags & _COMPRESSED_BITS:
            raise LggsError("the readouts are compressed (flags 53 to 56): send them without -P and -T")
        if not n_samples * n_coils:
            raise LggsError("a readout has no samples or no channels")
        if n_dimensions:
            self.exactly(4 * n_samples * n_dimensions)
        return Message(Id.READOUT, header + self.exactly(8 * n_coils * n_samples), (n_coils, n_samples))

    def _text(self, length_format: str) -> bytes:
        (n_bytes,) = self.unpack(length_format)
        return self.exactly(n_bytes, MAX_TEXT_BYTES).rstrip(b"\0")

    def _array(self, data_type: int, shape: list[int]) -> bytes:
        if data_type not in _ITEM_BYTES:
            raise LggsError(f"a message declares the unknown data type {data_type}")
        return self.exactly(min(_ITEM_BYTES[data_type] * math.prod(shape), 2**64))

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.exactly(struct.calcsize(layout)))

    def exactly(self, n_bytes: int, limit: int = MAX_DATA_BYTES) -> bytes:
        if n_bytes > limit:
            raise LggsError(f"a message declares {n_bytes:,} bytes, above the limit of {limit:,}")
        if len(content := self.up_to(n_bytes)) < n_bytes:
            raise LggsError("the stream was cut off before its CLOSE message")
        return content

    def up_to(self, n_bytes: int) -> bytes:
        try:
            return self._stream.read(n_bytes)
        except TimeoutError:
            raise LggsError("the sender stalled: nothing arrived within the idle limit") from None
        except OSError as error:
            raise LggsError(f"the stream was cut off before its CLOSE message: {error.strerror}") from None
