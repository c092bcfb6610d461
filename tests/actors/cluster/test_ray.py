"""Runs the tests that start Ray in a namespace with only loopback: its defaults reach outside."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

_ISOLATE = 'ip link set lo up && mount --bind /dev/null /etc/resolv.conf && exec "$@"'


@pytest.mark.timeout(400)
@pytest.mark.skipif(not find_spec("ray"), reason="Ray has no build for this Python")
@pytest.mark.parametrize("file_name", ["on_ray.py", "on_ray_startup.py"])
def test_on_a_real_cluster(file_name):
    as_root = [] if os.getuid() == 0 else ["--map-root-user"]
    isolated = ["unshare", "--net", "--mount", *as_root, "sh", "-c", _ISOLATE, "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("no network namespace can be made here")
    tests = Path(__file__).with_name(file_name)

    run = subprocess.run(
        [*isolated, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests],
        capture_output=True,
        text=True,
        check=False,
    )

    assert run.returncode == 0, run.stdout + run.stderr
