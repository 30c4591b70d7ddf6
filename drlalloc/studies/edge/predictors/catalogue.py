"""Predictors by name."""

from drlalloc.studies.edge.predictors.base import Predictor
from drlalloc.studies.edge.predictors.biases import BiasOnly, GlobalMean
from drlalloc.studies.edge.predictors.factorisation import Factorisation
from drlalloc.studies.edge.predictors.neighbours import Neighbours
from drlalloc.studies.edge.predictors.neural import Neural
from drlalloc.studies.edge.settings import MF_SWEEPS, Model


def make_predictor(name: str, model: Model) -> Predictor:
    return {
        "mean": GlobalMean(),
        "biases": BiasOnly(),
        **{measure: Neighbours(measure, model.neighbours) for measure in ("jaccard", "pearson", "cosine")},
        "mf": Factorisation(model.rank, model.ridge, rounds=MF_SWEEPS),
        "ncf": Neural(False, model.learning_rate, rounds=model.rounds),
        "ncf-utility": Neural(True, model.learning_rate, rounds=model.rounds),
    }[name]
