"""A stable hash of whatever a task depends on."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from drlalloc.experiment.study import Fit


class Digests:
    """Remembers the arrays it has seen, because many cells share one large job table."""

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[np.ndarray, str]] = {}

    def of(self, value: Any) -> str:
        return hashlib.sha256(repr(self._plain(value)).encode()).hexdigest()[:24]

    def of_training(self, fit: Fit) -> str:
        """Leaves out the iteration count, so that a longer run continues a shorter one."""
        return self.of((fit.learner, fit.args))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | bytes | int | float):
            return value
        if isinstance(value, np.ndarray):
            if id(value) not in self._arrays:
                content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
                text = f"{value.dtype}{value.shape}{hashlib.sha256(content).hexdigest()}"
                self._arrays[id(value)] = (value, text)
            return self._arrays[id(value)][1]
        if isinstance(value, BaseModel):
            # Without the defaults, a setting added later leaves stored folders resumable.
            return self._plain(value.model_dump(exclude_defaults=True))
        if dataclasses.is_dataclass(value):
            fields = [field.name for field in dataclasses.fields(value) if field.compare]
            return self._plain({name: getattr(value, name) for name in fields})
        if isinstance(value, Mapping):
            return sorted((str(key), self._plain(item)) for key, item in value.items())
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        raise TypeError(f"A task may carry only plain values and arrays, not {type(value).__name__}.")
