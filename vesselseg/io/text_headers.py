"""The text headers of NRRD and MetaImage files, for what SimpleITK does not tell or check."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from vesselseg.errors import InputError
from vesselseg.io.headers import CUT_OFF, DAMAGED, check_room, unit_named
from vesselseg.io.voxels import MOST_SURPLUS_BYTES, SURPLUS, naming_stream_faults

_MOST_HEADER_BYTES = 2**24
_READ_BYTES = 2**20


@dataclass(frozen=True)
class TextHeader:
    """`data_name` is a detached data file as the header names it. `offset` is where the voxels start."""

    is_nrrd: bool
    fields: dict[str, str]
    encoding: str
    data_name: str | None
    offset: int

    @property
    def unit(self) -> str:
        spelled = self.fields.get("space units") or self.fields.get("units", "")
        units = {unit_named(unit) for unit in re.findall(r'"([^"]+)"', spelled)[:3]}
        if len(units) > 1:
            raise InputError("Its axes have different units of length. Give all three the same unit.")
        return units.pop() if units else "mm"


def read_text_header(path: Path) -> TextHeader:
    with path.open("rb") as file:
        is_nrrd = file.read(4) == b"NRRD"
        file.seek(0)
        fields = {}
        for line in _lines(file):
            if is_nrrd and not line:
                break
            if field := re.match(r"([^#].*?)(?::=|: )(.*)" if is_nrrd else r"\s*(\w+)\s*=(.*)", line):
                fields[field[1]] = field[2].strip()
                if field[1] == "ElementDataFile":
                    break
        offset = file.tell()
    if is_nrrd:
        encoding, data_name = (
            fields.get("encoding", "").lower(),
            fields.get("data file", fields.get("datafile")),
        )
    elif "ElementDataFile" in fields:
        if fields.get("NDims") != str(len(fields.get("DimSize", "").split()[:9])):
            raise InputError(DAMAGED)
        encoding = "gzip" if fields.get("CompressedData", "")[:1] in ("T", "t", "1") else "raw"
        encoding = "text" if fields.get("BinaryData", "")[:1] in ("F", "f", "0") else encoding
        data_name = None if fields["ElementDataFile"].upper() == "LOCAL" else fields["ElementDataFile"]
    else:
        raise InputError("The content is not NRRD or MetaImage, or is cut off. Export the scan again.")
    if encoding in ("bz2", "bzip2"):
        raise InputError("NRRD with bzip2 compression cannot be read. Save it with gzip or raw encoding.")
    if data_name and re.match(r"LIST\b|.*%\d*d\S* +-?\d", data_name):
        raise InputError("Its voxels are spread over a list of files. Save it as one .nrrd or .mha file.")
    return TextHeader(is_nrrd, fields, encoding, data_name, 0 if data_name else offset)


def check_data(path: Path, header: TextHeader, voxel_bytes: int, *, to_the_end: bool) -> None:
    """Refuse data that is too short for its header and, `to_the_end`, data that fails its checksum."""
    data = path.parent / header.data_name if header.data_name else path
    if not data.is_file():
        raise InputError("The data file that this header names is missing. Copy the two together.")
    deflated = header.encoding in ("gz", "gzip")
    needed = voxel_bytes if deflated or header.encoding == "raw" else voxel_bytes // 8
    check_room(needed, data.stat().st_size - header.offset, deflated=deflated)
    skips = any(header.fields.get(key, "0") != "0" for key in ("line skip", "lineskip", "HeaderSize"))
    if deflated and to_the_end and not skips:
        with data.open("rb") as file, naming_stream_faults():
            file.seek(header.offset)
            end = _inflate(file, voxel_bytes)
        declared = header.fields.get("CompressedDataSize", str(end - header.offset))[:30]
        if not (declared.isdecimal() and end <= header.offset + int(declared) <= data.stat().st_size):
            raise InputError(DAMAGED)  # ITK would return whatever its memory held


def _lines(file: BinaryIO) -> Iterator[str]:
    while line := file.readline(_MOST_HEADER_BYTES - file.tell()):
        yield line.decode(errors="surrogateescape").rstrip("\r\n")


def _inflate(file: BinaryIO, voxel_bytes: int) -> int:
    """Decompress gzip or zlib streams up to the checksum after the last voxel, and say where it ends."""
    total, waiting = 0, b""
    while total < voxel_bytes:
        waiting = waiting or file.read(_READ_BYTES)
        stream = isal_zlib.decompressobj(31 if waiting.startswith(b"\x1f") else 15)
        while not stream.eof:
            waiting = waiting or file.read(_READ_BYTES)
            size = len(stream.decompress(waiting, _READ_BYTES))
            if not (size or waiting or stream.eof):
                raise InputError(CUT_OFF)
            total, waiting = total + size, stream.unconsumed_tail
            if total > voxel_bytes + MOST_SURPLUS_BYTES:
                raise InputError(SURPLUS)
        waiting = stream.unused_data
    return file.tell() - len(waiting)
