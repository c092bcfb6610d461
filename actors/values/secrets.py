"""Which environment variables hold secrets, and where such a value occurs in other text."""

import json
import re
from binascii import b2a_base64
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from xxhash import xxh3_64_digest

_SECRET_NAME = re.compile(
    r"KEY(?!BOARD|WORD|MAP)|TOKEN(?!I[SZ])|SECRET|PASS(WORD|WD|PHRASE)|(^|_)PASS(_|/|$)|_PWD|CREDENTIAL|_PAT$"
    r"|AUTH(?!ORS?(_|$)|ORITY)|COOKIE|WEBHOOK",
    re.IGNORECASE,
)
_SETTING_NAME = re.compile(
    r"_(MODE|TYPE|METHOD|SCHEME|PROVIDER|FILE|PATH|DIR|SOCK|NAME|LENGTH|TTL|TIMEOUT)$"
    r"|(^|_)(SORT|S3|OBJECT|PARTITION|CACHE|GROUP|INPUT|OUTPUT|ROUTING|PUBLIC)_KEY$",
    re.IGNORECASE,
)
_KEY_VALUE = re.compile(r"(?=.*\d)[\w-]{20,}")
_TOKEN_COUNT_NAME = re.compile(r"TOKENS|(MAX|MIN)_TOKEN|TOKEN_(LIMIT|BUDGET|COUNT)", re.IGNORECASE)
_FLAGS = frozenset(["", "0", "1", "true", "false", "yes", "no", "on", "off"])
# What people give a client that insists on a key, for a server that needs none.
_PLACEHOLDERS = frozenset(["none", "null", "empty", "dummy", "test", "unused"])
# In a URL, a URL's query or a connection string.
_EMBEDDED_PASSWORD = re.compile(
    r"://[^\s/:@]*:([^\s/]+)@|://([^\s/:@]{16,})@|(?:password|pwd|token|key|secret)=([^\s;&]+)"
    r"|authorization[=:] ?(?:bearer|basic)(?: |%20)([^\s;,]+)",
    re.IGNORECASE,
)
_CREDENTIAL_PREFIX = re.compile(
    r"(?:[^\s:]:|(?:password|passwd|pwd|token|key|secret)\W{1,4}|bearer )$", re.IGNORECASE
)
_CREDENTIAL_PREFIX_LENGTH = 12
_LENGTH_MIN = 3
_UNIQUE_LENGTH = 16
"""A value of this length does not occur in other text by chance."""


def _find_embedded_password(value: str) -> str:
    match = _EMBEDDED_PASSWORD.search(value)
    return "".join(filter(None, match.groups())) if match else ""


def _encode_base64_fragment(offset: int, value: str) -> str:
    """The part of any base64 text, such as a Basic credential, that depends on `value` alone."""
    data = value.encode(errors="surrogatepass")[offset:]
    whole_groups = data[: len(data) - len(data) % 3]
    return b2a_base64(whole_groups, newline=False).decode() if len(whole_groups) > 3 else ""


FORMS: dict[str, Callable[[str], str]] = {
    "raw": str,
    "stripped": str.strip,
    "password": _find_embedded_password,
    "unquoted password": lambda value: unquote(_find_embedded_password(value)),
    "quoted": lambda value: quote(value, safe="", errors="surrogateescape"),
    "quoted path": lambda value: quote(value, errors="surrogateescape"),
    "quoted query": lambda value: quote_plus(value, errors="surrogateescape"),
    "escaped": lambda value: repr(value)[1:-1],
    "json": lambda value: json.dumps(value)[1:-1],
    **{f"base64 {offset}": partial(_encode_base64_fragment, offset) for offset in range(3)},
}
"""What a program makes of a variable's value. The keys are stored in run directories."""


class Secret(NamedTuple):
    variable: str
    """A suffix after `/` tells several values of one variable apart."""
    form: str
    text: str

    @property
    def is_unique(self) -> bool:
        return len(self.text) >= _UNIQUE_LENGTH

    @property
    def is_fragment(self) -> bool:
        """Whether the text around it depends on the secret too."""
        return self.form.startswith("base64")

    @property
    def is_word(self) -> bool:
        """Whether it could just as well be a name or a number, as `postgres` could."""
        return not (self.is_unique or self.is_fragment) and (
            self.text.isalpha() or self.text.isdigit()
        )

    def find(self, text: str) -> list[int]:
        """The index of each occurrence. Part of a longer word or number is no occurrence."""
        if self.text not in text:
            return []
        pattern = re.escape(self.text)
        if self.is_word:
            pattern = rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
        return [match.start() for match in re.finditer(pattern, text)]

    def split(self, text: str, indexes: list[int]) -> list[str]:
        """The parts of `text` around the occurrences at `indexes`."""
        starts = [0, *(index + len(self.text) for index in indexes)]
        return [text[start:end] for start, end in zip(starts, [*indexes, None], strict=True)]


def is_secret(name: str, value: str) -> bool:
    if value.lower() in _FLAGS or (value.isdigit() and _TOKEN_COUNT_NAME.search(name)):
        return False
    is_setting = _SETTING_NAME.search(name) and not _KEY_VALUE.fullmatch(value)
    has_secret_name = _SECRET_NAME.search(name) and not is_setting
    return bool(has_secret_name or _EMBEDDED_PASSWORD.search(value))


def is_credential_position(text: str, index: int) -> bool:
    """Whether what precedes `index` introduces a credential, as in `user:` or `password=`."""
    start = max(0, index - _CREDENTIAL_PREFIX_LENGTH)
    return _CREDENTIAL_PREFIX.search(text, start, index) is not None


def list_secrets(environment: Mapping[str, str | None]) -> list[Secret]:
    """Every form of every secret, longest first, since one may contain another."""
    secrets: dict[str, Secret] = {}
    for name, value in environment.items():
        if value and is_secret(name, value):
            for form, convert in FORMS.items():
                text = convert(value)
                if len(text) >= _LENGTH_MIN and text.lower() not in _PLACEHOLDERS:
                    secrets.setdefault(text, Secret(name, form, text))
    return sorted(secrets.values(), key=lambda secret: -len(secret.text))


def redact_secrets(text: str, secrets: list[Secret]) -> str:
    """Replace each secret by `$` and its variable's name."""
    for secret in secrets:
        if indexes := secret.find(text):
            text = f"${secret.variable.partition('/')[0]}".join(secret.split(text, indexes))
    return text


def compute_checksum(value: str) -> bytes:
    """Enough to notice a changed value. For a short one, too little to confirm a guess."""
    size = 8 if len(value) >= _UNIQUE_LENGTH else 2
    return xxh3_64_digest(value.encode(errors="surrogatepass"))[:size]
