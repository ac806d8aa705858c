"""Checks a Mach-O library's code signature without macOS: each page must have the hash that it records.

macOS refuses an Arm library with no signature, and any library with a wrong one.
"""

import hashlib
import struct
import sys
from pathlib import Path

ARM64, CODE_SIGNATURE, CODE_DIRECTORY, HEADER_BYTES = 0x100000C, 0x1D, 0xFADE0C02, 32
HASHES = {1: hashlib.sha1, 2: hashlib.sha256}

data = Path(sys.argv[1]).read_bytes()
cpu, n_commands = struct.unpack_from("<4xI8xI", data)
place, checked = HEADER_BYTES, 0
for _ in range(n_commands):
    command, size, blobs = struct.unpack_from("<3I", data, place)
    place += size
    for index in range(struct.unpack_from(">8xI", data, blobs)[0] if command == CODE_SIGNATURE else 0):
        start = blobs + struct.unpack_from(">4xI", data, blobs + 12 + 8 * index)[0]
        if struct.unpack_from(">I", data, start)[0] != CODE_DIRECTORY:
            continue
        hashes, pages, end, width, kind, shift = struct.unpack_from(">16xI8xIIBBxB", data, start)
        for page in range(pages):
            found = HASHES[kind](data[page << shift : min(end, page + 1 << shift)]).digest()
            if not data.startswith(found, start + hashes + page * width):
                sys.exit(f"page {page} does not match the signature")
        checked += pages
if cpu == ARM64 and not checked:
    sys.exit("the library has no signature")
print(f"{checked} pages match the signature")
