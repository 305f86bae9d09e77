"""What can happen to a file."""

from pathlib import Path


def cut_off(path):
    path.write_bytes(path.read_bytes()[:40])


def flip_a_bit(path):
    """In its last byte, so that only the checksum of the contents shows it."""
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


HARMS = {"cut_off": cut_off, "flip_a_bit": flip_a_bit, "remove": Path.unlink}
