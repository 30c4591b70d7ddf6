"""A finished cell on disk. It says what it is, so its file's name means nothing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from drlalloc.experiment.identity import Identity
from drlalloc.experiment.study import Keys
from drlalloc.experiment.tasks import Tables
from drlalloc.experiment.work import PlannedCell
from drlalloc.files import write_atomic

FORMAT = 2


@dataclass(frozen=True)
class Block:
    """What one call of a cell's function gave."""

    tables: Tables
    runs: int  # 0 for a cell that is not extended by runs
    versions: Mapping[str, str]


@dataclass(frozen=True)
class StoredCell:
    task: str
    keys: Keys
    identity: Identity
    runs_setting: int
    blocks: tuple[Block, ...] = ()

    @classmethod
    def of(cls, planned: PlannedCell, *blocks: Block) -> "StoredCell":
        cell = planned.cell
        return cls(cell.function.id, cell.keys, planned.identity, planned.runs_setting, blocks)

    @property
    def runs(self) -> int:
        return sum(block.runs for block in self.blocks)

    def tables(self, runs: int | None) -> Tables:
        """The blocks joined, and cut to so many runs if there are more."""
        joined = {}
        for name in dict.fromkeys(name for block in self.blocks for name in block.tables):
            pieces = [block.tables[name] for block in self.blocks if name in block.tables]
            table = pd.concat(pieces, ignore_index=True) if len(pieces) > 1 else pieces[0]
            joined[name] = table[table["run"] < runs] if runs and "run" in table else table
        return joined


def write_cell(path: Path, cell: StoredCell) -> None:
    blocks = [
        {**vars(block), "tables": {name: table.to_dict("list") for name, table in block.tables.items()}}
        for block in cell.blocks
    ]
    content = {"format": FORMAT, **vars(cell), "blocks": blocks}
    write_atomic(path, json.dumps(content, default=lambda number: number.item()))


def read_cell(path: Path) -> StoredCell | None:
    """None for a damaged cell, which is simply run again, and for one of format 1."""
    try:
        content = json.loads(path.read_bytes())
        if content.pop("format") != FORMAT:
            return None
        blocks = tuple(Block(**block | {"tables": _tables(block["tables"])}) for block in content["blocks"])
        return StoredCell(**content | {"identity": Identity(*content["identity"]), "blocks": blocks})
    except (ValueError, AttributeError, KeyError, TypeError):
        return None


def read_format1_tables(path: Path) -> Tables | None:
    try:
        return _tables(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, AttributeError):
        return None


def _tables(stored: Mapping[str, Mapping[str, list[object]]]) -> Tables:
    return {name: pd.DataFrame(columns) for name, columns in stored.items()}
