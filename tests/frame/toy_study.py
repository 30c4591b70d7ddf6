"""The smallest study that uses the whole contract: guess the mean of noisy numbers."""

import numpy as np
import pandas as pd

from drlalloc.experiment.policy_folder import load_policy
from drlalloc.experiment.settings import Count, Positives, Settings
from drlalloc.experiment.study import Cell, Fit, Plan, Study, Task
from drlalloc.learn.seeds import generator_for
from drlalloc.messages import note
from drlalloc.report.claims import Claim, interval_text
from drlalloc.report.figures import Palette, add_legend, draw_lines, panels
from drlalloc.report.page import Report, Section
from drlalloc.report.statistics import paired

TRUTH = 3.0
MEASURE = Task("toy.measure", f"{__name__}:measure")


class ToySettings(Settings):
    noise: Positives = (1.0,)
    iterations: Count = 30


class Averager:
    def __init__(self, seed):
        self.seed = seed

    def init(self):
        return {"guess": np.zeros(1)}

    def update(self, state, iteration):
        sample = generator_for(self.seed, "train", iteration).normal(TRUTH)
        guess = state["guess"] + (sample - state["guess"]) / (iteration + 1)
        return {"guess": guess}, {"guess": guess[0]}

    def export(self, state):
        return state


def measure(args, runs, policy=None):
    seed, noise = args
    if noise > 5:
        note("That is a lot of noise.")
    guess = policy.weights["guess"][0] if policy else 0.0
    errors = [abs(generator_for(seed, "test", noise, run).normal(TRUTH, noise) - guess) for run in runs]
    return {"runs": pd.DataFrame({"run": range(len(runs)), "metric": "error", "value": errors})}


class Toy(Study):
    name = "toy"
    summary = "Guess a mean"
    policies = {"zero": "always 0", "learned": "the mean so far"}  # noqa: RUF012
    workloads = {}  # noqa: RUF012
    settings = ToySettings

    def _fit(self, settings, seed):
        keys = {"policy": "learned", "train_seed": seed}
        return Fit(
            f"learned-{seed}", Task("toy.average", f"{__name__}:Averager"), seed, settings.iterations, keys
        )

    def training(self, settings, context):
        return self._fit(settings, settings.seed)

    def plan(self, settings, context):
        from pathlib import Path

        cells = []
        for policy in settings.chosen_policies(("zero", "learned")):
            if policy == "learned":
                variants = {
                    seed: {"policy": self._fit(settings, seed)} for seed in range(settings.train_seeds)
                }
            else:
                variants = {None: {} if policy == "zero" else {"policy": load_policy(Path(policy), "toy")}}
            for noise in settings.noise:
                for seed, fits in variants.items():
                    keys = {"policy": policy, "train_seed": seed, "noise": noise}
                    cells.append(Cell(keys, MEASURE, (settings.seed, noise), fits, settings.runs))
        return Plan(cells)

    def report(self, results):
        figure, (axes,) = panels()
        draw_lines(axes, results.summary, "noise", Palette(self.policies))
        axes.set(xlabel="Noise", ylabel="Error")
        add_legend(figure, [axes])
        gain = paired(results.runs, "zero").query("policy == 'learned'")
        claims = []
        if len(gain):
            holds = {f"noise {row.noise:g}": row.diff_high < 0 for row in gain.itertuples()}
            ours = interval_text(*gain.iloc[0][["diff", "diff_low", "diff_high"]])
            claims = [Claim("1", "toy", "Learning helps", "always", ours, holds)]
        section = Section("Error", figures={"error": figure}, tables={"error": results.summary})
        return Report("Toy", "A synthetic example.", [section], claims)


STUDY = Toy()
