"""Whether this machine has what spilling weights needs."""

import os
import shutil
import subprocess
import sys

import pytest


def require_disk(folder):
    if sys.platform != "linux":
        pytest.skip("only Linux spills weights")
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("the temporary folder takes no files without names")
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True).strip()
    if kind in ("tmpfs", "ramfs") or shutil.disk_usage(folder).free < 3 << 30:
        pytest.skip("the temporary folder is not on a disk with room")
