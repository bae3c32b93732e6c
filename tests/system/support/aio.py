"""Asynchronous reads, through libaio."""

import contextlib
import ctypes
import mmap
import struct

IOCB = "16xHxxIQQq16x"  # the operation, which is 0 for a read; descriptor; buffer; length; offset


@contextlib.contextmanager
def reading_asynchronously(descriptor, length, offsets):
    """Start a read at each offset, and wait for all after the body. Yields their bytes in a row."""
    libaio, context, count = ctypes.CDLL("libaio.so.1"), ctypes.c_void_p(), len(offsets)
    buffer = mmap.mmap(-1, count * length, mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    blocks = [ctypes.create_string_buffer(struct.pack(IOCB, 0, descriptor, base + index * length,
                                                      length, offset))
              for index, offset in enumerate(offsets)]
    assert libaio.io_setup(count, ctypes.byref(context)) == 0
    try:
        pointers = (ctypes.c_void_p * count)(*map(ctypes.addressof, blocks))
        assert libaio.io_submit(context, ctypes.c_long(count), pointers) == count
        yield buffer
    finally:
        assert libaio.io_destroy(context) == 0
