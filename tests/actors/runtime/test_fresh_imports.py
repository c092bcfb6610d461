"""An agent behaves as if a fresh interpreter had imported its handler."""

import gzip
import importlib
import logging.handlers
import os
import random
import sys
import time

import pytest

import actors
from tests.actors.runtime.steps import echo
from tests.actors.runtime.watching import failure

# Each execution of a module's top level adds a byte to this file.
COUNT_IMPORTS = "with open(__file__ + '.imports', 'a') as file: file.write('x')\n"


def count_imports(module):
    return os.path.getsize(module.__file__ + ".imports")


def run_agents(root, handler, count=3, **options):
    tasks = [root.spawn_agent(f"a{time.time_ns()}", handler, 1, **options) for _ in range(count)]
    return [task.result() for task in tasks]


PER_PROCESS_VALUES = {
    "socket": "import socket; S = socket.socket(); answer = lambda: os.fstat(S.fileno()).st_ino",
    "generator": "import random; R = random.Random(); answer = lambda: R.random()",
    "numpy": "import numpy; R = numpy.random.default_rng(); answer = lambda: R.random()",
    "drawn": "import random; X = random.random(); answer = lambda: X",
    "numpy drawn": "import numpy; X = numpy.random.rand(); answer = lambda: X",
    "imported function": "from numpy.random import rand as answer",
    "uuid": "import uuid; X = uuid.uuid4().hex; answer = lambda: X",
    "pid": "X = os.getpid(); answer = lambda: X",
    "clock": "import time; X = time.time_ns(); answer = lambda: X",
    "datetime": "from datetime import datetime; X = datetime.now(); answer = lambda: X",
    "directory": "import tempfile; D = tempfile.TemporaryDirectory(); answer = lambda: D.name",
    "subprocess": (
        "import subprocess; P = subprocess.Popen(['true']); answer = lambda: (P.wait(), P.pid)"
    ),
}


@pytest.mark.parametrize("kind", PER_PROCESS_VALUES)
def test_what_an_import_creates_is_not_shared(root, write_module, kind):
    module = write_module("creates", PER_PROCESS_VALUES[kind])

    assert len(set(run_agents(root, module.handler))) == 3


def test_a_shared_mapping_is_not_shared_between_agents(root, write_module):
    source = """
        import mmap
        COUNTER = mmap.mmap(-1, 1)
        def answer():
            COUNTER[0] += 1
            return COUNTER[0]
    """

    assert run_agents(root, write_module("maps", source).handler) == [1, 1, 1]


@pytest.mark.parametrize(
    "source",
    [
        "import random; random.seed(7); answer = random.random",
        "import random; answer = random.Random(7).random",
        "import numpy; numpy.random.seed(7); answer = numpy.random.rand",
    ],
)
def test_a_generator_that_the_module_seeds_gives_its_sequence(root, write_module, source):
    module = write_module("seeds", source)

    assert run_agents(root, module.handler, 2) == [module.answer()] * 2


def test_a_scripts_generators_repeat_only_if_it_has_seeded_them(host):
    output = host("""
        import numpy as np
        from numpy.random import rand
        from random import Random, random

        UNSEEDED = [Random(), Random(), np.random.default_rng(), np.random.RandomState()]
        SEEDED = [Random(1), Random("text"), np.random.default_rng(1), np.random.RandomState(1)]
        SEEDED.append(np.random.default_rng(0x8C3C010CB4754C905776BDAC5EE7501))
        for generator in UNSEEDED[1], SEEDED[1]:
            generator.random()

        def draw(*_):
            return [random(), rand(), *(each.random() for each in UNSEEDED + SEEDED)]

        def print_counts(rows):
            print(*(len(set(column)) for column in zip(*rows)))

        with actors.start() as root:
            print_counts([root.spawn_agent(name, draw, 1).result() for name in "abc"])
        with actors.Executor(1, max_tasks_per_child=1) as executor:
            print_counts(executor.map(draw, range(3)))
    """).output()

    assert output == "3 3 3 3 3 3 1 1 1 1 1\n" * 2


def test_an_explicit_seed_is_told_from_the_systems():
    from actors.agent.random_generators import has_explicit_seed

    for draw_count in 0, 1, 311, 312, 313, 1000, 9000:
        seeded, unseeded = random.Random(2 ** (draw_count % 500)), random.Random()
        for _ in range(draw_count):
            seeded.random(), unseeded.random()

        assert (has_explicit_seed(seeded), has_explicit_seed(unseeded)) == (True, False)


def test_a_safe_module_is_imported_once_for_all_agents(root, write_module):
    module = write_module("safe", COUNT_IMPORTS + "import numpy; answer = lambda: 1")
    for index in range(4):
        root.spawn_agent(f"a{index}", module.handler, 1, env={"AGENT_INDEX": str(index)}).result()

    assert count_imports(module) == len(["host", "fork server"])


def test_the_safe_dependencies_of_an_unsafe_module_are_still_preloaded(root, write_module):
    dependency = write_module("dependency", COUNT_IMPORTS)
    module = write_module("unsafe", "import dependency; X = os.getpid(); answer = lambda: X")

    assert len(set(run_agents(root, module.handler, 5))) == 5
    assert count_imports(dependency) == len(["host", "first attempt", "fork server"])


def test_a_module_that_imports_an_unsafe_one_is_not_preloaded_either(root, write_module):
    write_module("inner", "X = os.getpid()")
    write_module("middle", "from inner import X")
    module = write_module("outer", "import inner, middle; answer = lambda: middle.X")

    assert len(set(run_agents(root, module.handler))) == 3


def test_a_variable_that_a_module_sets_precedes_the_imports_after_it(
    root, write_module, monkeypatch
):
    write_module("reads", "MODE = os.environ.get('SET_ON_IMPORT')")
    source = """
        os.environ['SET_ON_IMPORT'] = 'yes'
        import reads
        X = os.getpid()
        answer = lambda: reads.MODE
    """
    module = write_module("sets", source)
    del os.environ["SET_ON_IMPORT"]

    assert run_agents(root, module.handler, 2) == ["yes", "yes"]


@pytest.mark.parametrize(
    "expression", ["os.getenv('RUN_MODE')", "dict(os.environ).get('RUN_MODE')"]
)
def test_an_import_sees_the_agents_environment(root, write_module, monkeypatch, expression):
    module = write_module("modes", f"MODE = {expression}; answer = lambda: MODE")
    modes = [None, *map(str, range(10)), "3", None]
    tasks = [
        root.spawn_agent(f"a{index}", module.handler, 1, env={"RUN_MODE": mode})
        for index, mode in enumerate(modes)
    ]
    monkeypatch.setenv("RUN_MODE", "set later")

    assert [task.result() for task in tasks] == modes
    assert run_agents(root, module.handler, 1) == ["set later"]


def test_a_native_library_sees_the_agents_environment(root):
    import numpy

    def count_threads(agent, task):
        numpy.ones((300, 300)) @ numpy.ones((300, 300))
        return len(os.listdir("/proc/self/task"))

    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("OpenBLAS starts no thread on one core")
    counts = [
        run_agents(root, count_threads, 1, env={"OPENBLAS_NUM_THREADS": count})[0] for count in "21"
    ]

    assert counts[0] == counts[1] + 1


def test_the_interpreter_sees_the_agents_environment(root):
    def describe(agent, task):
        if task == "delegate":
            return agent.spawn_agent("child", describe, "describe").result()
        return sys.flags.hash_randomization, time.tzname[0]

    env = {"PYTHONHASHSEED": "0", "TZ": "ABC+3"}

    assert root.spawn_agent("plain", describe, "describe").result()[1] != "ABC"
    assert root.spawn_agent("changed", describe, "delegate", env=env).result() == (0, "ABC")


def test_an_import_sees_the_agents_directory(root, write_module, tmp_path):
    module = write_module("directories", "HERE = os.getcwd(); answer = lambda: HERE")
    directories = [tmp_path / name for name in "ab"]
    for directory in directories:
        directory.mkdir()

        assert run_agents(root, module.handler, 1, cwd=directory) == [str(directory)]


def test_one_handlers_module_has_no_effect_on_other_handlers(root, write_module):
    source = "import string; answer = lambda: 1; string.marker = 1"
    run_agents(root, write_module("patches", source).handler, 1)
    del sys.modules["string"].marker

    assert run_agents(root, lambda *_: hasattr(__import__("string"), "marker"), 1) == [False]


def test_more_sets_of_modules_than_fork_servers_all_work(start, write_module):
    root = start(max_resident=2)
    modules = [write_module(f"m{index}", f"answer = lambda: {index}") for index in range(19)]
    for index, module in enumerate(modules):
        assert root.spawn_agent(f"a{index}", module.handler, 1).result() == index

    assert root.followup_task("a0", 1).result() == 0


def test_open_files_and_exit_handlers_are_finished_at_a_clean_exit(start, write_module, tmp_path):
    source = f"""
        import atexit, gzip, tempfile
        PLAIN = open({str(tmp_path / "plain")!r}, "a")
        COMPRESSED = [gzip.open({str(tmp_path / "compressed")!r}, "at")]
        SCRATCH = tempfile.TemporaryDirectory()
        is_used = False

        @atexit.register
        def write_last_line():
            if is_used:
                PLAIN.write("last\\n")

        def answer():
            global is_used
            is_used = True
            for file in PLAIN, *COMPRESSED:
                file.write("line\\n")
            return SCRATCH.name
    """
    module = write_module("writes", source)
    module.COMPRESSED[0].close()
    with start() as root:
        [scratch] = run_agents(root, module.handler, 1)

    assert (tmp_path / "plain").read_text() == "line\nlast\n"
    assert gzip.decompress((tmp_path / "compressed").read_bytes()) == b"line\n"
    assert not os.path.exists(scratch)


def test_exit_handlers_of_a_turn_run_as_in_a_multiprocessing_child(host):
    output = host("""
        import atexit, multiprocessing.util

        def register(agent, directory):
            os.mkdir(directory)
            atexit.register(os.mkdir, f"{directory}/atexit")
            multiprocessing.util.Finalize(None, os.mkdir, [f"{directory}/final"], exitpriority=0)

        child = multiprocessing.get_context("fork").Process(target=register, args=[None, "child"])
        child.start()
        child.join()
        with actors.start() as root:
            root.spawn_agent("a", register, "agent").result()
        names = set(os.listdir("agent"))
        print(names == set(os.listdir("child")), "final" in names)
    """).output()

    assert output == "True True\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_handlers_own_pool_runs_the_scripts_functions(host, method):
    source = """
        import dataclasses, multiprocessing

        OFFSET = None

        @dataclasses.dataclass
        class Square:
            value: int

        def set_offset(offset):
            global OFFSET
            OFFSET = offset

        def square(number):
            return Square(number * number + OFFSET)

        def run_pool(method):
            with multiprocessing.get_context(method).Pool(2, set_offset, [100]) as pool:
                return pool.map(square, range(3)) == [Square(100), Square(101), Square(104)]

        with actors.start() as root:
            print(root.spawn_agent("a", lambda agent, task: run_pool(task), sys.argv[1]).result())
            print(*root.map(run_pool, sys.argv[1:]))
    """

    assert host(source, method).output() == "True\nTrue\n"


def test_a_fork_that_uses_the_agent_gets_an_error(root):
    def fork(agent, task):
        calls = [agent.drain, agent.wait_agent, agent.capacity, agent.checkpoint]
        calls += [lambda: agent.send_message("/root", 1), lambda: agent.reserve({"calls": 1})]
        if (pid := os.fork()) == 0:
            error_count = 0
            for call in calls:
                try:
                    call()
                except actors.InvalidRequest as error:
                    error_count += "fork" in str(error)
            os._exit(error_count)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), agent.capacity().active

    assert root.spawn_agent("a", fork, 1).result() == (6, 1)


def test_a_global_that_cannot_be_pickled_is_named_with_the_remedy(host):
    output = host("""
        import threading

        LOCK = threading.Lock()

        def helper():
            with LOCK:
                pass

        def work(*_):
            helper()

        with actors.start() as root, actors.Executor(1) as executor:
            for call in lambda: root.spawn_agent("a", work, 1), executor.submit(work).result:
                try:
                    call()
                except actors.InvalidHandler as error:
                    print(error)
    """).output()

    assert output.count("the global `LOCK`, which `helper` uses, cannot be pickled") == 2
    assert output.count("Create it inside the function") == 2


@pytest.mark.parametrize("code", [0, 1, 213])
def test_an_exit_code_is_reported_as_it_is(root, code):
    task = root.spawn_agent("a", lambda agent, task: os._exit(code), 1)

    assert failure(task) == f"the agent's process exited with code {code}"


def test_standard_input_is_empty(root, write_module):
    root.spawn_agent("first", echo, 1).result()
    for index, handler in enumerate(
        [lambda *_: input(), write_module("asks", "answer = input").handler]
    ):
        assert failure(root.spawn_agent(f"a{index}", handler, 1)).startswith("EOFError")


def test_breakpoint_without_a_terminal_says_how_to_debug(host):
    output = host("""
        with actors.start() as root:
            print(root.spawn_agent("a", lambda *_: breakpoint(), 1).exception().cause)
    """).output()

    assert "needs a terminal" in output


def test_breakpoint_on_a_terminal_opens_the_debugger(tmp_path):
    import pexpect

    (tmp_path / "script.py").write_text(
        "import actors\n"
        "def handler(agent, number):\n"
        "    breakpoint()\n"
        "    return number\n"
        "with actors.start() as root:\n"
        "    print('result', root.spawn_agent('a', handler, 21).result())\n"
    )
    with pexpect.spawn(sys.executable, ["script.py"], cwd=tmp_path, timeout=30) as terminal:
        terminal.expect_exact("(Pdb /root/a)")
        terminal.sendline("p number * 2")
        terminal.expect_exact("42")
        terminal.sendline("continue")
        terminal.expect_exact("result 21")
        terminal.expect(pexpect.EOF)


def test_preloading_keeps_the_order_of_the_applications_statements(root, write_module, tmp_path):
    write_module("settings", "RATE = 1")
    (tmp_path / "consumer.py").write_text("import settings\nRATE = settings.RATE")
    source = """
        import settings
        PID = os.getpid()
        settings.RATE = 100
        import consumer
        answer = lambda: consumer.RATE
    """

    assert run_agents(root, write_module("configures", source).handler, 2) == [100, 100]
    del sys.modules["consumer"]


def test_the_helper_of_an_unsafe_module_has_no_effect_on_other_handlers(root, write_module):
    write_module("patches", "import string; string.marker = 1")
    module = write_module("unsafe", "import patches; X = os.getpid(); answer = lambda: 1")
    run_agents(root, module.handler, 1)
    del sys.modules["string"].marker

    assert run_agents(root, lambda *_: hasattr(__import__("string"), "marker"), 1) == [False]


def test_an_import_does_not_bring_a_removed_key_back(root, write_module, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "from-a-file")
    source = """
        os.environ.setdefault("SOME_KEY", "from-a-file")
        answer = lambda: "SOME_KEY" in os.environ
    """
    module = write_module("loads_dotenv", source)

    assert run_agents(root, module.handler, 1, env={"SOME_KEY": None}) == [False]


@pytest.fixture
def install_module(tmp_path, monkeypatch):
    """Puts a module into a `site-packages`, as pip does from an index or from a directory."""
    directory = tmp_path / "site-packages"
    (metadata := directory / "installed-1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(directory)

    def install(name, source, *, is_local):
        (directory / f"{name}.py").write_text(source)
        (metadata / "INSTALLER").write_text("pip")
        (metadata / "RECORD").write_text(f"{name}.py,,")
        if is_local:
            (metadata / "direct_url.json").write_text("{}")
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return install


@pytest.mark.parametrize("is_local", [False, True])
def test_an_installed_application_is_audited_as_one(root, install_module, is_local):
    source = "import uuid\nID = uuid.uuid4().hex\ndef get_id(*_): return ID"
    module = install_module(f"identifies_{is_local}", source, is_local=is_local)
    wrapped_ids = run_agents(root, lambda *_: module.get_id())

    assert len(set(run_agents(root, module.get_id))) == 3
    assert len(set(wrapped_ids)) == 3 or not is_local


def test_a_preloaded_librarys_buffers_are_flushed_at_a_clean_exit(start, install_module, tmp_path):
    source = (
        "import atexit, os\n"
        "PENDING = []\n"
        "atexit.register(lambda: [os.mkdir(path) for path in PENDING])\n"
    )
    library = install_module("buffers", source, is_local=False)

    def handler(agent, task):
        library.PENDING.append(tmp_path / "flushed")
        target = logging.FileHandler(tmp_path / "log")
        logging.getLogger("a").addHandler(logging.handlers.MemoryHandler(100, target=target))
        logging.getLogger("a").warning("buffered")

    with start() as root:
        run_agents(root, handler, 1)

    assert (tmp_path / "flushed").is_dir()
    assert (tmp_path / "log").read_text() == "buffered\n"
