"""An hour with incidents that burn little CPU, for the views of vital signs."""

from dataclasses import replace
from pathlib import Path

from .made_store import Load, MadeStore, Vital

MIB = 1 << 20
NGINX, SHOP, DATABASE = (f"/system.slice/{name}.service" for name in ("nginx", "shop", "db"))
CONTAINER = "/docker/" + "c0ffee" * 10 + "beef"
# Markup to a browser and a terminal.
LEAKER = "<b>py\x1b[31m</b>"


def write_night(path: Path, start: int) -> MadeStore:
    """nginx is throttled from 600 s, db waits for I/O from 1200 s, shop grows from 1800 s until it is killed at
    2100 s, and a container is throttled from 2700 s. Only nginx and cron use the CPU."""
    leak = [Vital("memory", 100 * MIB, end_s=1800, cgroup=SHOP), Vital("memory", 0, 2100, 2105, cgroup=SHOP),
            Vital("memory", 100 * MIB, 1800, 2100, to=3100 * MIB, cgroup=SHOP)]
    store = MadeStore(path, start)
    store.write(3600, [
        Load("nginx", 100, cpus=0.5),
        *(Load("cron", 500 + i, cpus=0.125, cgroup=f"/system.slice/cron{i}.service") for i in range(8)),
        Vital("cpu_pressure", 20_000), Vital("memory_limit", 8192 * MIB),
        Vital("memory", 40 * MIB, cgroup=NGINX),
        Vital("throttled", 500_000, 600, 660, cgroup=NGINX), Vital("periods", 10, 600, 660, cgroup=NGINX),
        Vital("throttled_periods", 9, 600, 660, cgroup=NGINX),
        Vital("io_pressure", 450_000, 1200, 1230), Vital("io_pressure", 800_000, 1200, 1230, cgroup=DATABASE),
        Vital("io_pressure", 800_000, 1200, 1230, cgroup="/system.slice"),
        Vital("steal", 50_000, 1200, 1230), Vital("swapped_out", 2 * MIB, 2070, 2100),
        Vital("memory_available", 6144 * MIB, end_s=1800), Vital("memory_available", 6144 * MIB, 2100),
        Vital("memory_available", 6144 * MIB, 1800, 2100, to=3144 * MIB),
        *leak, *(replace(vital, name="resident", process=LEAKER, pid=200) for vital in leak),
        Vital("oom_kills", 1, 2100, 2101), Vital("oom_kills", 1, 2100, 2101, cgroup=SHOP, step_s=1),
        Vital("throttled", 250_000, 2700, 2760, cgroup=CONTAINER),
        Vital("periods", 10, 2700, 2760, cgroup=CONTAINER),
        Vital("throttled_periods", 5, 2700, 2760, cgroup=CONTAINER),
    ], rate_hz=16, gaps=[(3000, 3100)])
    return store
