"""NRRD and MetaImage files, for what SimpleITK does not tell or check: units, cut-off data, checksums."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from vesselseg.errors import InputError
from vesselseg.io.formats.headers import CUT_OFF, DAMAGED, check_room, unit_named
from vesselseg.io.voxels import MOST_SURPLUS_BYTES, SURPLUS, naming_stream_faults

_MOST_HEADER_BYTES = 2**24
_READ_BYTES = 2**20
_TRUE, _FALSE = ("T", "t", "1"), ("F", "f", "0")  # MetaImage looks at the first letter


@dataclass(frozen=True)
class TextHeader:
    """`data_name` is a detached data file as the header names it. The voxels start at `offset` in `data`."""

    is_nrrd: bool
    fields: dict[str, str]
    encoding: str
    data_name: str | None
    data: Path
    offset: int

    @property
    def is_deflated(self) -> bool:
        return self.encoding in ("gz", "gzip")

    @property
    def skips_data(self) -> bool:
        """Whether something else comes before the voxels."""
        return any(self.fields.get(key, "0") != "0" for key in ("lineskip", "HeaderSize"))

    @property
    def is_little_endian(self) -> bool:
        if self.is_nrrd:
            return self.fields.get("endian") == "little"
        orders = (self.fields.get(f"{part}ByteOrderMSB", "False") for part in ("BinaryData", "Element"))
        return all(order[:1] in _FALSE for order in orders)

    @property
    def unit(self) -> str:
        if not self.is_nrrd:
            return unit_named(self.fields.get("DistanceUnits", ""))
        spelled = self.fields.get("spaceunits") or self.fields.get("units", "")
        units = {unit_named(unit) for unit in re.findall(r'"([^"]+)"', spelled)[:3]}
        if len(units) > 1:
            raise InputError("Its axes have different units of length. Give all three the same unit.")
        return units.pop() if units else "mm"


def read_text_header(path: Path) -> TextHeader:
    with path.open("rb") as file:
        is_nrrd = file.peek(4)[:4] == b"NRRD"
        fields = dict(_nrrd_fields(file) if is_nrrd else _metaimage_fields(file))
        offset = file.tell()
    if is_nrrd:
        encoding = fields.get("encoding", "").lower()
        data_name = fields.get("datafile")
    elif "ElementDataFile" in fields:
        if fields.get("NDims") != str(len(fields.get("DimSize", "").split()[:9])):
            raise InputError(DAMAGED)
        encoding = "gzip" if fields.get("CompressedData", "")[:1] in _TRUE else "raw"
        encoding = "text" if fields.get("BinaryData", "")[:1] in _FALSE else encoding
        data_name = None if fields["ElementDataFile"].upper() == "LOCAL" else fields["ElementDataFile"]
    else:
        raise InputError("The content is not NRRD or MetaImage, or is cut off. Export the scan again.")
    if encoding in ("bz2", "bzip2"):
        raise InputError("NRRD with bzip2 compression cannot be read. Save it with gzip or raw encoding.")
    if data_name and re.match(r"LIST\b|.*%\d*d\S* +-?\d", data_name):
        raise InputError("Its voxels are spread over a list of files. Save it as one .nrrd or .mha file.")
    data, offset = (path.parent / data_name, 0) if data_name else (path, offset)
    return TextHeader(is_nrrd, fields, encoding, data_name, data, offset)


def check_data_size(header: TextHeader, voxel_bytes: int) -> None:
    """Refuse data that is missing, or too short for its header."""
    if not header.data.is_file():
        raise InputError("The data file that this header names is missing. Copy the two together.")
    needed = voxel_bytes if header.is_deflated or header.encoding == "raw" else voxel_bytes // 8
    check_room(needed, header.data.stat().st_size - header.offset, deflated=header.is_deflated)


def inflate(header: TextHeader, voxel_bytes: int) -> np.ndarray | None:
    """The bytes of compressed data that passes its checksum, or None if it holds more than the voxels."""
    content, total = np.empty(voxel_bytes, np.uint8), 0
    with header.data.open("rb") as file, naming_stream_faults():
        file.seek(header.offset)
        for block in _inflated_blocks(file, voxel_bytes):
            start, total = total, total + len(block)
            if total <= voxel_bytes:
                content.data[start:total] = block
        used, there = file.tell() - header.offset, header.data.stat().st_size - header.offset
    declared = header.fields.get("CompressedDataSize", str(used))[:30]
    if not (declared.isdecimal() and used <= int(declared) <= there):
        raise InputError(DAMAGED)  # ITK would return whatever its memory held
    return content if total == voxel_bytes else None


def _nrrd_fields(file: BinaryIO) -> Iterator[tuple[str, str]]:
    """The format's own fields, named without case or spaces, and the pairs that programs add with :=."""
    for line in takewhile(bool, _lines(file)):
        if field := re.match(r"([^#].*?):([= ])(.*)", line):
            yield field[1] if field[2] == "=" else field[1].lower().replace(" ", ""), field[3].strip()


def _metaimage_fields(file: BinaryIO) -> Iterator[tuple[str, str]]:
    for line in _lines(file):
        if field := re.match(r"\s*(\w+)\s*=(.*)", line):
            yield field[1], field[2].strip()
            if field[1] == "ElementDataFile":
                return


def _lines(file: BinaryIO) -> Iterator[str]:
    while line := file.readline(_MOST_HEADER_BYTES - file.tell()):
        yield line.decode(errors="surrogateescape").rstrip("\r\n")


def _inflated_blocks(file: BinaryIO, voxel_bytes: int) -> Iterator[bytes]:
    """Decompress gzip or zlib streams up to the checksum after the last voxel, and leave the file there."""
    total, waiting = 0, b""
    while total < voxel_bytes:
        waiting = waiting or file.read(_READ_BYTES)
        stream = isal_zlib.decompressobj(31 if waiting.startswith(b"\x1f") else 15)
        while not stream.eof:
            waiting = waiting or file.read(_READ_BYTES)
            block = stream.decompress(waiting, _READ_BYTES)
            if not (block or waiting or stream.eof):
                raise InputError(CUT_OFF)
            total, waiting = total + len(block), stream.unconsumed_tail
            if total > voxel_bytes + MOST_SURPLUS_BYTES:
                raise InputError(SURPLUS)
            yield block
        waiting = stream.unused_data
    file.seek(file.tell() - len(waiting))
