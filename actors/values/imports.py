"""What decides the outcome of importing a handler's modules."""

import re
import sys
from typing import Any, NamedTuple, Self

from actors.values.environment import CARRIED_PREFIX, Changes

RELOAD_VARIABLE = "SPAWNTREE_RELOAD_ID"
"""Changes when a module of the handler is reloaded, which calls for a new fork server."""

# The interpreter, the dynamic linker and the C library read these once, as a process starts.
_STARTUP_VARIABLE = re.compile(
    rf"PYTHON(?!PATH$)[A-Z]|(DY)?LD_|LC_|LANG$|MALLOC_|GLIBC_TUNABLES$|{RELOAD_VARIABLE}"
)


class ImportSpec(NamedTuple):
    search_path: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    """Each `module:name` or `module:` that the pickled handler refers to."""
    has_bytecode: bool = False
    """Whether a part of the handler is pickled by value."""
    directory: str = "."
    variables: tuple[tuple[str, str | None], ...] = ()

    @classmethod
    def from_wire(cls, fields: list[Any]) -> Self:
        search_path, references, has_bytecode, directory, changes = fields
        variables = tuple(changes.items())
        return cls(tuple(search_path), tuple(references), has_bytecode, directory, variables)

    @classmethod
    def from_launch(cls, handler: list[Any], directory: str, env: dict[str, Any]) -> Self:
        """A secret that cannot be restored counts as removed."""
        _, search_path, references, python = handler
        changes = {
            name: value if isinstance(value, str) else None
            for name, value in env.items()
            if not name.startswith(CARRIED_PREFIX)
        }
        return cls.from_wire([search_path, references, python is not None, directory, changes])

    def to_wire(self) -> list[Any]:
        lists = list(self.search_path), list(self.references)
        return [*lists, self.has_bytecode, self.directory, self.changes]

    @property
    def changes(self) -> Changes:
        return dict(self.variables)

    @property
    def startup_changes(self) -> Changes:
        return {name: value for name, value in self.variables if _STARTUP_VARIABLE.match(name)}

    @property
    def modules(self) -> list[str]:
        return list(dict.fromkeys(reference.partition(":")[0] for reference in self.references))

    @property
    def third_party_modules(self) -> frozenset[str]:
        """Those whose import may be slow, or have effects."""
        return frozenset(name for name in self.modules if not is_trusted_module(name))


def is_trusted_module(name: str) -> bool:
    """Whether it is part of the standard library or of the runtime's core."""
    is_core = name == "actors" or name.startswith(("actors.agent.", "actors.values."))
    return is_core or name.partition(".")[0] in sys.stdlib_module_names
