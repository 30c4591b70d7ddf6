"""The paper's value of a placement, worked out once the episode has ended."""

from dataclasses import dataclass

import numpy as np

from .metrics import execution_ratios, missed, waited
from .model import Clusters, Floats, Jobs, Schedule


@dataclass(frozen=True)
class Penalties:
    decay: float = 0.9  # β
    miss: float = 2.0  # m_ih and m_ic, where they apply
    delay: float = 1.2  # ψ_ih and ψ_ic, where they apply


def value_terms(clusters: Clusters, jobs: Jobs, schedule: Schedule, penalties: Penalties) -> Floats:
    """[jobs, 2]: the deadline term and the delay term of

    v = −(η_c·m_ih·m_ic/η_j)·[M_j + Σ_t β^D_t·(W_j(t) + W_cl(t))] − ψ_ih·ψ_ic·R_j
    """
    late, queued = missed(jobs, schedule), waited(jobs, schedule)
    own_misses = np.bincount(jobs.batch_job, late & ~queued)
    contended_misses = _contended_misses(jobs, schedule, np.flatnonzero(late & queued), penalties.decay)

    mismatch = np.array(clusters.factor)[schedule.cluster] / jobs.expected_factor
    improper_heterogeneity = mismatch > 1 + 1e-9
    initial_competition = queued[jobs.first_batch]
    faults = improper_heterogeneity.astype(int) + initial_competition
    deadline_term = -mismatch * penalties.miss**faults * (own_misses + contended_misses)
    delay_term = -(penalties.delay**faults) * execution_ratios(jobs, schedule)
    return np.stack([deadline_term, delay_term], axis=1)


def _contended_misses(jobs: Jobs, schedule: Schedule, batches: np.ndarray, decay: float) -> Floats:
    """Σ_t β^D_t·(W_j(t) + W_cl(t)): the misses after waiting on a job's cluster while the job lives."""
    end = np.maximum.reduceat(schedule.finish, jobs.first_batch)
    batch_cluster = schedule.cluster[jobs.batch_job[batches]]
    total = np.zeros(len(jobs))
    for cluster in np.unique(batch_cluster):
        sent = schedule.order[schedule.cluster[schedule.order] == cluster]
        moment = schedule.finish[batches[batch_cluster == cluster]]
        # Within a step completions come before new jobs, hence the strict comparisons with arrivals.
        sent_by_then = np.searchsorted(jobs.arrival[sent], moment, side="left")
        sent_since = sent_by_then - np.arange(1, len(sent) + 1)[:, None]
        alive = (sent_since >= 0) & (moment <= end[sent, None])
        total[sent] = (alive * decay ** np.maximum(sent_since, 0)).sum(axis=1)
    return total
