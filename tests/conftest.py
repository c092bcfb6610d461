"""Hooks and fixtures that every part of the suite shares."""

import os
import signal
from contextlib import ExitStack, suppress

import psutil
import pytest

import actors
from tests.actors.cluster.nodes import spread

_TIMEOUT_SETTINGS = pytest.StashKey()
_PREEXISTING_CHILDREN = pytest.StashKey()


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, which subprocesses would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    """Kill a test's processes when it times out, or `Popen.__exit__` would wait for them."""
    item.stash[_TIMEOUT_SETTINGS] = settings
    preexisting = item.stash.setdefault(_PREEXISTING_CHILDREN, psutil.Process().children())
    result = yield
    fail_test = signal.getsignal(signal.SIGALRM)

    def handle_timeout(*arguments):
        __tracebackhide__ = True
        try:
            fail_test(*arguments)
        except pytest.fail.Exception:  # Not raised while a debugger is attached.
            _kill_children(excluded=preexisting)
            raise

    signal.signal(signal.SIGALRM, handle_timeout)
    return result


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """Restart the timeout, which pytest-timeout cancels at a failure."""
    if settings := item.stash.get(_TIMEOUT_SETTINGS, None):
        item.config.hook.pytest_timeout_cancel_timer(item=item)
        item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(exitstatus):
    """Kill what failed tests leaked: it can block the interpreter's exit, or keep stdout open."""
    if exitstatus != pytest.ExitCode.OK:
        _kill_children()


def _kill_children(excluded=()):
    """Kill this process's children, except those in `excluded`, with their descendants."""
    targets = []
    for child in set(psutil.Process().children()).difference(excluded):
        with suppress(psutil.NoSuchProcess):
            targets += [child, *child.children(recursive=True)]
    for process in targets:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def pytest_addoption(parser):
    parser.addoption(
        "--one-machine", action="store_true", help="run the protocol's tests without cluster nodes"
    )


def pytest_generate_tests(metafunc):
    """What the protocol means is tested on one machine and on three."""
    if "protocol" in metafunc.definition.path.parts and "machines" in metafunc.fixturenames:
        clusters = [] if metafunc.config.getoption("--one-machine") else ["three_machines"]
        metafunc.parametrize("machines", ["one_machine", *clusters])


@pytest.fixture
def machines():
    return "one_machine"


@pytest.fixture
def start(machines):
    """`actors.start`, with each tree shut down after the test."""
    nodes = []

    def start_tree(*args, **options):
        address = machines == "three_machines" and os.environ.get("SPAWNTREE_TEST_CLUSTER")
        options.setdefault("cluster", address or None)
        root = trees.enter_context(actors.start(*args, **options))
        if machines == "three_machines" and not address:
            nodes.extend(spread(root, "a", "b").values())
        return root

    with ExitStack() as trees:
        yield start_tree
    for node in nodes:
        node.wait()


@pytest.fixture
def root(start):
    return start()
