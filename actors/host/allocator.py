"""Makes glibc's allocator return large blocks to the system when they are freed.

By default it raises its threshold for `mmap` up to 32 MiB. Freed request bodies then stay in the heap, and a
process holds far more memory than it uses.
"""

import ctypes

_MMAP_THRESHOLD_BYTES = 1024 * 1024
# A fixed threshold also fixes this one, at 128 KiB. That would shrink and grow the heap for each request.
_TRIM_THRESHOLD_BYTES = 4 * 1024 * 1024

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

# The same settings for a child process.
ALLOCATOR_VARIABLES = {
    "MALLOC_MMAP_THRESHOLD_": str(_MMAP_THRESHOLD_BYTES),
    "MALLOC_TRIM_THRESHOLD_": str(_TRIM_THRESHOLD_BYTES),
}


def configure_allocator() -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
