"""Where the built-in experiments and shipped policies are, in a wheel or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_IN_WHEEL = (_PACKAGE / "bundled").is_dir()

EXPERIMENTS = _PACKAGE / "bundled" / "experiments" if _IN_WHEEL else _PACKAGE.parent / "experiments"
POLICIES = _PACKAGE / "bundled" / "policies" if _IN_WHEEL else _PACKAGE.parent / "results" / "policies"


def built_in_experiments() -> dict[str, Path]:
    return {path.stem: path for path in sorted(EXPERIMENTS.glob("*.toml"))}
