"""A bad disk and a stepping wall clock for one process. See tests/workloads/mishap.c."""

import ctypes
import mmap
import os
from pathlib import Path

from .workloads import WORKLOADS


class Orders(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in (
        "stalled", "error", "wall_step_s", "n_waiting", "syncs_stalled", "sync_error", "n_syncs", "listing_error")]


def prepare_mishap(path: Path) -> tuple[Orders, list[str]]:
    """Returns the orders, which take effect as they are assigned, and the wrapper of a command that obeys them."""
    path.write_bytes(bytes(ctypes.sizeof(Orders)))
    with path.open("r+b") as file:
        orders = Orders.from_buffer(mmap.mmap(file.fileno(), 0))
    return orders, ["env", f"LD_PRELOAD={WORKLOADS / 'mishap.so'}", f"MISHAP={path}",
                    f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"]
