import select
import sys
import time


def goes_on(busy_s: float) -> bool:
    """Until the input ends. After so much CPU time, which is mostly enough, it leaves the CPU to others."""
    return not select.select([sys.stdin], [], [], 0 if time.process_time() < busy_s else 0.1)[0]
