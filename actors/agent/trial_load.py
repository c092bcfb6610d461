"""Finding out now whether a value's pickle will load later."""

import io
import pickle
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle


def run_trial_load(
    value: object,
    pickler_class: type[Any] = cloudpickle.Pickler,
    skipped_types: tuple[type, ...] = (),
) -> None:
    """Pickle and load `value`, and raise what either raises. `skipped_types` are not copied."""
    # Loading a class by value would overwrite the methods of the original.
    uncopied_types = (type, FunctionType, ModuleType, *skipped_types)
    uncopied: list[object] = []

    def get_persistent_id(item: object) -> int | None:
        if not issubclass(type(item), uncopied_types):
            return None
        uncopied.append(item)
        return len(uncopied) - 1

    class TrialPickler(pickler_class):  # type: ignore[misc]
        persistent_id = staticmethod(get_persistent_id)

    class TrialUnpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return uncopied[index]

    buffer = io.BytesIO()
    TrialPickler(buffer, protocol=5).dump(value)
    buffer.seek(0)
    TrialUnpickler(buffer).load()
