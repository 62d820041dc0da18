"""Writes a record that Kafka accepts but its clients refuse to make."""

import socket
import struct
import time

from tests.support.waiting import TIMEOUT

_PRODUCE, _VERSION = 0, 3


def produce_with_header_name(topic, name, value):
    """Write to partition 0 with one header, whose name is any bytes. Returns (partition, offset)."""
    # Attributes, time and offset within the batch, a null key; after the value, the count of headers.
    record = b"\0\0\0\1" + _sized(value) + b"\2" + _sized(name) + _sized(b"x")
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + _sized(record)
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked
    target = struct.pack(">ih", 1, len(topic.name)) + topic.name.encode() + struct.pack(">ii", 1, 0)
    head = struct.pack(">hhihhhi", _PRODUCE, _VERSION, 1, -1, -1, -1, TIMEOUT * 1000)
    request = head + target + struct.pack(">i", len(batch)) + batch
    host, _, port = topic.kafka.settings["bootstrap.servers"].rpartition(":")
    with socket.create_connection((host, int(port)), TIMEOUT) as broker, broker.makefile("rb") as answer:
        broker.sendall(struct.pack(">i", len(request)) + request)
        # The answer repeats the target, after its size and the request's number.
        answer.read(8 + len(target))
        error, offset = struct.unpack(">hq", answer.read(10))
    assert error == 0
    return 0, offset


def _sized(data):
    """With its length as a zigzag varint of one byte."""
    assert len(data) < 64
    return bytes([len(data) * 2]) + data


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
