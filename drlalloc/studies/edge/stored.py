"""Shipped agents and users' `train` folders, checked before any work starts."""

from pathlib import Path

from drlalloc.experiment.policy_folder import load_policy, shipped_policy
from drlalloc.experiment.study import Trained
from drlalloc.messages import InputError, suggestion
from drlalloc.studies.edge.settings import LEARNED, PREDICTORS, STRATEGIES


def find_trained(policy: str) -> Trained:
    if policy in LEARNED:
        return shipped_policy(f"edge-{policy}", "edge")
    if not Path(policy).is_dir():
        raise InputError(
            f"'{policy}' is neither a policy of the edge study nor a `train` folder. "
            + suggestion(policy, STRATEGIES | PREDICTORS)
        )
    trained = load_policy(Path(policy), "edge")
    if not _is_consistent(trained):
        raise InputError(f"{policy}: policy.json does not match the other files. Restore it or train again.")
    return trained


def _is_consistent(trained: Trained) -> bool:
    info, weights = trained.info, trained.weights
    try:
        if info["algo"] in LEARNED:
            return "params/output/kernel" in weights and "workload" in info and info["load"] > 0
        return (
            info["algo"] in PREDICTORS
            and "workload" in info
            and weights["log_cost"].shape == (len(info["tasks"]), len(info["nodes"]))
            and min(map(abs, info["metrics"].values())) > 0
            and len(trained.curve["training_log_rmse"]) > 0
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        return False
