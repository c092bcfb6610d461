"""Agent paths, with the protocol's rules and error texts."""

import re

from actors.values.errors import InvalidRequest

ROOT = "/root"
PATH_LENGTH_MAX = 8192

_NAME = re.compile(r"[a-z0-9_]+")
_ID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def is_id(target: str) -> bool:
    return _ID.fullmatch(target) is not None


def _check_length(length: int) -> None:
    if length > PATH_LENGTH_MAX:
        raise InvalidRequest(f"an agent path may have at most {PATH_LENGTH_MAX} characters")


def child(parent: str, name: str) -> str:
    if not isinstance(name, str):
        raise InvalidRequest(f"agent_name must be text, not {type(name).__name__}")
    _check_length(len(parent) + 1 + len(name))
    if not name:
        raise InvalidRequest("agent_name must not be empty")
    if name in ("root", ".", ".."):
        raise InvalidRequest(f"agent_name `{name}` is reserved")
    if "/" in name:
        raise InvalidRequest("agent_name must not contain `/`")
    if not _NAME.fullmatch(name):
        raise InvalidRequest("agent_name must use only lowercase letters, digits, and underscores")
    return parent + "/" + name


def resolve(caller: str, reference: str) -> str:
    """The absolute path that `reference` means to `caller`."""
    if not isinstance(reference, str):
        raise InvalidRequest(f"an agent path must be text, not {type(reference).__name__}")
    if not reference:
        raise InvalidRequest("agent path must not be empty")
    _check_length(len(reference))
    if reference == "/morpheus":
        return reference
    names, kind = reference.split("/"), "relative"
    if reference.startswith("/"):
        if names[1] != "root":
            raise InvalidRequest("absolute agent paths must start with `/root` or be `/morpheus`")
        caller, names, kind = ROOT, names[2:], "absolute"
    if reference.endswith("/"):
        raise InvalidRequest(f"{kind} agent path must not end with `/`")
    for name in names:
        caller = child(caller, name)
    return caller


def resolve_target(caller: str, target: str) -> str:
    """Like `resolve`, but an agent id passes unchanged."""
    return target.lower() if isinstance(target, str) and is_id(target) else resolve(caller, target)
