"""Writing scalars to a TensorBoard event file: TFRecords, each with an `Event` protocol buffer.

tensorboardX would do this, but it imports PyTorch where that is installed, which takes seconds.
The field numbers are those of TensorBoard's event.proto and summary.proto.
"""

import socket
import struct
import time
from collections.abc import Mapping

from bert_flax import files
from bert_flax.files import Path

_VARINT, _FIXED_64, _LENGTH_PREFIXED, _FIXED_32 = 0, 1, 2, 5  # protobuf's wire types
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY, _SESSION_LOG = 1, 2, 3, 5, 7  # fields of Event
_VALUE = 1  # of Summary
_TAG, _SIMPLE_VALUE = 1, 2  # of Summary.Value
_STATUS, _START = 1, 1  # a field of SessionLog, and its value
_CRC32C_POLYNOMIAL, _CRC_MASK = 0x82F63B78, 0xA282EAD8


class EventFile:
    """A new event file in a local folder. TensorBoard reads a folder's files in order of name."""

    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard hides what earlier files have for `first_step` and later steps."""
        files.make_folder(folder)
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{time.time_ns()}"
        self._path = folder / name
        self._append(0, _nested(_FILE_VERSION, b"brain.Event:2"))
        self._append(first_step, _nested(_SESSION_LOG, _integer(_STATUS, _START)))

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = (
            _nested(_VALUE, _nested(_TAG, tag.encode()) + _float(_SIMPLE_VALUE, value))
            for tag, value in scalars.items()
        )
        self._append(step, _nested(_SUMMARY, b"".join(values)))

    def _append(self, step: int, content: bytes) -> None:
        event = _double(_WALL_TIME, time.time()) + _integer(_STEP, step) + content
        length = struct.pack("<Q", len(event))
        with open(self._path, "ab") as file:
            file.write(length + _masked_crc32c(length) + event + _masked_crc32c(event))


def _integer(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value)


def _double(field: int, value: float) -> bytes:
    return _varint(field << 3 | _FIXED_64) + struct.pack("<d", value)


def _float(field: int, value: float) -> bytes:
    return _varint(field << 3 | _FIXED_32) + struct.pack("<f", value)


def _nested(field: int, content: bytes) -> bytes:
    """A field that holds a string or another message."""
    return _varint(field << 3 | _LENGTH_PREFIXED) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    """Seven bits a byte, lowest first. The top bit says that more bytes follow."""
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _masked_crc32c(content: bytes) -> bytes:
    """A TFRecord's checksum. zlib has only the other CRC-32."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (_CRC32C_POLYNOMIAL if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _CRC_MASK) & 0xFFFFFFFF)
