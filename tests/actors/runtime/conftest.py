import importlib
import sys
import textwrap
from contextlib import ExitStack

import pytest

from tests.actors.runtime.processes import Host


@pytest.fixture
def host(tmp_path):
    """Runs a script in `tmp_path`, and kills it after the test if need be."""
    with ExitStack() as hosts:
        yield lambda *args, **options: hosts.enter_context(Host(tmp_path, *args, **options))


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a module and imports it. Its `handler` returns `answer()`."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write(name, source):
        handler = "\ndef handler(agent, task):\n    return answer()\n"
        (tmp_path / f"{name}.py").write_text("import os\n" + textwrap.dedent(source) + handler)
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)
