"""A learner's whole state and its curve so far, in one file so that it is replaced at once."""

from dataclasses import dataclass, field

import numpy as np

from drlalloc.learn.archive import pack, unpack

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    leaves: list[np.ndarray] = field(default_factory=list)  # the state, flattened
    curve: dict[str, np.ndarray] = field(default_factory=dict)  # one value an iteration
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # the policy at this point

    @property
    def iterations(self) -> int:
        return len(self.curve.get("seconds", ()))

    def to_bytes(self) -> bytes:
        return pack(
            {"format": np.array(FORMAT)}
            | {f"state/{index:06d}": leaf for index, leaf in enumerate(self.leaves)}
            | {f"curve/{name}": values for name, values in self.curve.items()}
            | {f"weights/{name}": values for name, values in self.weights.items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        arrays = unpack(content)
        if arrays.get("format") != FORMAT:
            raise ValueError(f"its format is {arrays.get('format')}, and this release reads {FORMAT}")

        def group(prefix: str) -> dict[str, np.ndarray]:
            return {
                name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)
            }

        return cls(list(group("state/").values()), group("curve/"), group("weights/"))
