"""Secrets stay out of the run directory, and `env=` means the same after a resume."""

import base64
import os
from urllib.parse import quote

import pytest

import actors
from tests.actors.runtime.processes import contents_of
from tests.actors.runtime.watching import failure

KEY = "sk-host-0123456789abcdef"


def find_files_containing(directory, text):
    contents = contents_of(directory)
    return [str(path) for path, data in contents.items() if data and text.encode() in data]


@pytest.fixture
def read_variable():
    def handler(agent, name):
        if name.startswith("child "):
            return agent.spawn_agent("child", handler, name.split()[1]).result()
        # Reversed, since a Result is stored as it is.
        return os.environ[name][::-1] if name in os.environ else None

    return handler


def test_a_removed_key_stays_removed_in_the_whole_subtree(
    start, tmp_path, monkeypatch, read_variable
):
    with start(tmp_path) as root:
        root.spawn_agent("a", read_variable, "child SOME_KEY", env={"SOME_KEY": None}).result()
    monkeypatch.setenv("SOME_KEY", KEY)
    root = start(tmp_path)

    assert root.followup_task("a", "SOME_KEY").result() is None
    assert root.followup_task("a/child", "SOME_KEY").result() is None


@pytest.mark.parametrize(
    "name", ["MAX_TOKENS", "AUTHOR", "TOKENIZERS_PARALLELISM", "S3_KEY", "AUTH_MODE"]
)
def test_a_variable_that_is_no_secret_is_restored(start, tmp_path, read_variable, name):
    with start(tmp_path) as root:
        root.spawn_agent("a", read_variable, name, env={name: "1001"}).result()

    assert start(tmp_path).followup_task("a", name).result() == "1001"


@pytest.mark.parametrize("own_key", ["sk-tenant-0123456789abcdef", "pw1"])
@pytest.mark.parametrize("source", ["env", "os.environ"])
def test_an_agents_own_key_is_never_replaced_by_the_hosts(
    start, tmp_path, monkeypatch, read_variable, own_key, source
):
    monkeypatch.setenv("SOME_KEY", KEY)
    with start(tmp_path) as root, monkeypatch.context() as patch:
        env = {"SOME_KEY": own_key} if source == "env" else patch.setenv("SOME_KEY", own_key)
        root.spawn_agent("a", read_variable, "child SOME_KEY", env=env).result()

    assert find_files_containing(tmp_path, own_key) == []
    with start(tmp_path) as root:
        for target in "a", "a/child":
            assert "the secret SOME_KEY" in failure(root.followup_task(target, "SOME_KEY"))
        env = {"SOME_KEY": own_key}
        root.spawn_agent("a", read_variable, "child SOME_KEY", env=env, exist_ok=True)
        assert root.followup_task("a", "SOME_KEY").result() == own_key[::-1]
    monkeypatch.setenv("SOME_KEY", own_key)
    assert start(tmp_path).followup_task("a/child", "SOME_KEY").result() == own_key[::-1]


def test_a_key_from_another_variable_follows_that_variable(
    start, tmp_path, monkeypatch, read_variable
):
    monkeypatch.setenv("SOME_KEY", KEY)
    monkeypatch.setenv("TENANT_KEY", "first")
    with start(tmp_path) as root:
        root.spawn_agent("a", read_variable, "SOME_KEY", env={"SOME_KEY": "first"}).result()
    monkeypatch.setenv("TENANT_KEY", "second")

    assert start(tmp_path).followup_task("a", "SOME_KEY").result() == "second"[::-1]


HOLDERS = {
    "text": lambda secret: secret,
    "bytes": lambda secret: secret.encode(),
    "bytearray": lambda secret: bytearray(b"key=" + secret.encode()),
    "header": lambda secret: {"Authorization": f"Bearer {secret}"},
    "url": lambda secret: f"postgresql://app:{quote(secret, safe='')}@db/postgres",
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("secret", [KEY, "p@ss/w", "hunter"])
def test_a_secret_in_a_handler_is_not_stored_and_follows_its_variable(
    start, tmp_path, monkeypatch, holder, secret
):
    monkeypatch.setenv("DB_PASSWORD", secret)
    held = HOLDERS[holder](os.environ["DB_PASSWORD"])
    with start(tmp_path) as root:
        task = root.spawn_agent("a", lambda agent, task: repr(held)[::-1], 1)
        assert task.result()[::-1] == repr(held)

    assert find_files_containing(tmp_path, secret) == []
    assert find_files_containing(tmp_path, quote(secret, safe="")) == []
    monkeypatch.setenv("DB_PASSWORD", "rotated")
    assert start(tmp_path).followup_task("a", 1).result()[::-1] == repr(HOLDERS[holder]("rotated"))


def test_a_rotated_password_rewrites_no_other_text(host, monkeypatch):
    source = """
        USER = "postgres"
        URL = "postgresql://db.internal/postgres"
        DSN = f"postgresql://{USER}:{os.environ['POSTGRES_PASSWORD']}@db/{USER}"

        def handler(agent, task):
            postgres = {"postgres": "the postgres database"}
            return " ".join([USER, URL, DSN, *postgres, *postgres.values()])

        with actors.start("run") as root:
            if not root.list_agents("a", include_unloaded=True):
                root.spawn_agent("a", handler, 1)
            print(root.followup_task("a", 1).result())
    """
    for password in "postgres", "N3w-s3cret":
        monkeypatch.setenv("POSTGRES_PASSWORD", password)

        assert host(source).output().split() == [
            *["postgres", "postgresql://db.internal/postgres"],
            *[f"postgresql://postgres:{password}@db/postgres", "postgres"],
            *["the", "postgres", "database"],
        ]


def test_text_that_may_hold_the_password_by_chance_is_never_rewritten(start, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter")
    text = f"the {os.environ['DB_PASSWORD']} table"
    with start(tmp_path) as root:
        root.spawn_agent("a", lambda agent, task: len(text), 1).result()
    monkeypatch.setenv("DB_PASSWORD", "rotated")

    assert "DB_PASSWORD" in failure(start(tmp_path).followup_task("a", 1))


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("SOME_KEY", KEY, KEY),
        ("PIN_SECRET", "q7z4", "q7z4"),
        ("DATABASE_URL", "postgres://app:pw-33333@db/app", "pw-33333"),
    ],
)
def test_a_secret_reaches_no_file_through_an_error_or_output(
    start, tmp_path, monkeypatch, name, value, secret
):
    def fail(*_):
        print("using", os.environ[name])
        raise ConnectionError(f"401 for /v1?key={os.environ[name]}")

    def cause_an_error(item):
        return fail() if item else held_value == os.environ[name]

    with start(tmp_path) as root:
        monkeypatch.setenv(name, value)
        held_value = os.environ[name]
        cause = failure(root.spawn_agent("a", fail, 1))
        is_equal, error = root.map(cause_an_error, [0, 1], return_exceptions=True)
        root.capacity()
        assert find_files_containing(tmp_path, secret) == []

    assert cause == f"ConnectionError: 401 for /v1?key=${name}"
    assert (is_equal, repr(error)) == (True, repr(ConnectionError(f"401 for /v1?key={value}")))
    assert find_files_containing(tmp_path, secret) == []


def test_a_scripts_global_reaches_a_pools_worker_and_no_file(host, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", KEY)
    output = host("""
        API_KEY = os.environ["SOME_KEY"]

        def get_length():
            return len(API_KEY)

        with actors.start("run") as root:
            print(*root.map(lambda function: function(), [get_length], env={"SOME_KEY": None}))
    """).output()

    assert output == f"{len(KEY)}\n"
    assert find_files_containing(tmp_path / "run", KEY) == []


def test_a_handler_that_holds_the_environment_gets_the_agents(start, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", KEY)
    environ = os.environ
    task = start(tmp_path).spawn_agent("a", lambda *_: environ["MODE"], 1, env={"MODE": "dry"})

    assert task.result() == "dry"


def test_an_agent_without_the_key_does_not_find_it_under_another_name(root, monkeypatch):
    monkeypatch.setenv("SOME_KEY", KEY)
    held = os.environ["SOME_KEY"]
    task = root.spawn_agent("a", lambda *_: held in os.environ.values(), 1, env={"SOME_KEY": None})

    assert task.result() is False


def test_an_oversized_variable_is_refused(root):
    with pytest.raises(actors.InvalidRequest, match=r"env\['BIG'\]"):
        root.spawn_agent("a", lambda *_: 1, 1, env={"BIG": "x" * (2 << 20)})


def test_a_user_name_that_equals_the_password_is_never_rewritten(start, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_USER", "postgres")
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    user = os.environ["DB_USER"]
    with start(tmp_path) as root:
        root.spawn_agent("a", lambda agent, task: user, 1).result()
    monkeypatch.setenv("DB_PASSWORD", "rotated")

    assert "DB_PASSWORD" in failure(start(tmp_path).followup_task("a", 1))


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_value_that_is_made_from_a_secret_is_not_stored(start, tmp_path, monkeypatch, user):
    monkeypatch.setenv("SOME_KEY", KEY)
    credential = base64.b64encode(f"{user}:{KEY}".encode()).decode()
    env = {"ALIAS": KEY, "HEADERS": f"x-api: {KEY}"}
    with start(tmp_path) as root:
        assert (
            root.spawn_agent("a", lambda *_: credential[::-1], 1, env=env).result()[::-1]
            == credential
        )

    assert find_files_containing(tmp_path, KEY) == []
    assert find_files_containing(tmp_path, credential[8:-4]) == []


def test_a_secret_that_the_script_took_out_of_its_environment_is_not_stored(
    host, tmp_path, monkeypatch
):
    monkeypatch.setenv("SOME_KEY", KEY)
    output = host("""
        API_KEY = os.environ.pop("SOME_KEY")
        with actors.start("run") as root:
            print(root.spawn_agent("a", lambda *_: len(API_KEY), 1).result())
    """).output()

    assert output == f"{len(KEY)}\n"
    assert find_files_containing(tmp_path / "run", KEY) == []
