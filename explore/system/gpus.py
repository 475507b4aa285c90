"""The GPUs that a child process would see, found without torch."""

import csv
import os
import subprocess
from dataclasses import dataclass
from itertools import takewhile

from explore.core.errors import ExploreError

_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits")


@dataclass(frozen=True)
class Gpu:
    """`id` is what CUDA_VISIBLE_DEVICES calls it. `gib` is 0 where it is not known."""

    id: str
    gib: float


def visible_gpus() -> list[Gpu]:
    try:
        listing = subprocess.run(_QUERY, capture_output=True, text=True, check=True, timeout=60).stdout
    except subprocess.TimeoutExpired:
        raise ExploreError("nvidia-smi does not answer, so the GPUs are unknown. Check the driver.") from None
    except (OSError, subprocess.CalledProcessError):
        return []
    rows = [row for row in csv.reader(listing.splitlines(), skipinitialspace=True) if len(row) == 3]
    sizes = {name: int(mib) / 1024 if mib.isdecimal() else 0.0 for *names, mib in rows for name in names}
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(row[0] for row in rows)).replace(" ", "")
    # As in CUDA, the first invalid name ends the list.
    names = takewhile(lambda name: name in sizes or name.startswith(("GPU-", "MIG-")), wanted.split(","))
    return [Gpu(name, sizes.get(name, 0.0)) for name in names]
