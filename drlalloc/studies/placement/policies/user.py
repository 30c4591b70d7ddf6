"""Users' functions as policies, with messages that say what to change."""

import hashlib
import sys
import traceback
import types
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from drlalloc.messages import InputError, suggestion
from drlalloc.studies.placement.observation import Observation
from drlalloc.studies.placement.policies.catalogue import Choice
from drlalloc.studies.placement.rules import Policy

_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def user_policy(choice: Choice) -> Policy:
    function = choice.function or _load(choice.name, choice.source or "", choice.function_name)
    return _wrap(choice.name, function, tuple(choice.keywords.items()))


@lru_cache(maxsize=64)
def _load(name: str, source: str, function_name: str) -> Callable[..., Any]:
    module = types.ModuleType(f"_drlalloc_policy_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    sys.modules[module.__name__] = module  # dataclasses and flax look their module up
    file_name = name.partition(".py:")[0] + ".py"
    try:
        exec(compile(source, file_name, "exec"), module.__dict__)
    except ImportError as error:
        raise InputError(f"{file_name}: {error}. A policy file may import only installed packages.") from None
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{file_name} could not be run{_line(error, file_name)}: {error!r}. Mend it."
        ) from None
    functions = {
        key: value for key, value in vars(module).items() if callable(value) and not key.startswith("__")
    }
    if function_name not in functions:
        advice = suggestion(function_name, functions) if functions else "Define it."
        raise InputError(f"{file_name} has no function '{function_name}'. {advice}")
    function: Callable[..., Any] = functions[function_name]
    return function


@lru_cache(maxsize=64)
def _wrap(name: str, function: Callable[..., Any], keywords: tuple[tuple[str, Any], ...]) -> Policy:
    file_name = getattr(getattr(function, "__code__", None), "co_filename", "")

    def score(params: Any, memory: Any, obs: Observation) -> Array:
        try:
            scores = function(obs, **dict(keywords))
        except _UNTRACEABLE as error:
            raise InputError(
                f"The policy {name} cannot be traced by JAX{_line(error, file_name)} ({type(error).__name__}). "
                "Use jax.numpy in place of numpy, and jnp.where in place of `if`, int(), float() and boolean indexing."
            ) from None
        except Exception as error:
            raise InputError(
                f"The policy {name} failed{_line(error, file_name)}: {error!r}. Mend it."
            ) from None
        try:
            array = jnp.asarray(scores)
        except (TypeError, ValueError):
            array = None
        if array is None or array.shape != obs.fits.shape:
            got = type(scores).__name__ if array is None else f"shape {array.shape}"
            raise InputError(
                f"The policy {name} returned {got}. Return one score per DC, shape {obs.fits.shape}, "
                "not the index of a DC; reduce over resources with .sum(axis=1)."
            )
        return array

    return Policy(score, may_give_nan=True)


def _line(error: BaseException, file_name: str) -> str:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file_name
    ]
    line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
    return f" at line {line}" if line else ""
