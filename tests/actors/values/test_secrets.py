import pytest

from actors.values.secrets import is_secret


@pytest.mark.parametrize(
    "name", ["OPENAI_API_KEY", "hf_token", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "BASIC_AUTH"]
)
def test_a_variable_that_holds_a_credential_is_secret(name):
    assert is_secret(name, "value")


@pytest.mark.parametrize("name", ["PATH", "HOME", "OPENAI_BASE_URL", "CUDA_VISIBLE_DEVICES"])
def test_an_ordinary_variable_is_not(name):
    assert not is_secret(name, "value")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("MAX_TOKENS", "100", False),
        ("PIN_TOKEN", "100", True),
        ("TOKEN_FILE", "/run/secrets/token", False),
        ("SORT_KEY", "name", False),
        ("INPUT_KEY", "sk-0123456789abcdefghij", True),
        ("DATABASE_URL", "postgres://db/app", False),
        ("DATABASE_URL", "postgres://app:password@db/app", True),
    ],
)
def test_the_value_decides_where_the_name_is_ambiguous(name, value, expected):
    assert is_secret(name, value) is expected
