"""The shortest possible makespan, as a mixed-integer programme solved by HiGHS."""

import numpy as np
from scipy import optimize, sparse

from drlalloc.studies.batch.assignment.problem import Assignment, Problem, busy_times, longest_first

# A limit on nodes, unlike one on seconds, gives the same answer on a slow machine.
NODE_LIMIT = 20_000


def shortest_makespan(problem: Problem, node_limit: int = NODE_LIMIT) -> Assignment | None:
    """An assignment proved best to within 0.001%, or None if the proof needs more nodes."""
    tasks, vms = problem.tasks, problem.vms
    # In units of the greedy makespan, so that the solver's absolute tolerances suit any input.
    seconds = problem.seconds / busy_times(problem, longest_first(problem)).max()
    possible = seconds <= 1 + 1e-9
    # Variables: x[task, vm] row by row, then the makespan.
    one_vm_each = sparse.hstack([sparse.kron(sparse.eye(tasks), np.ones((1, vms))), np.zeros((tasks, 1))])
    busy = [sparse.diags(row) for row in np.where(possible, seconds, 0.0)]
    within_makespan = sparse.hstack([*busy, -np.ones((vms, 1))])
    result = optimize.milp(
        c=np.append(np.zeros(tasks * vms), 1.0),
        integrality=np.append(np.ones(tasks * vms), 0),
        bounds=optimize.Bounds(0, np.append(possible.ravel(), np.inf)),
        constraints=[
            optimize.LinearConstraint(one_vm_each, 1, 1),
            optimize.LinearConstraint(within_makespan, -np.inf, 0),
        ],
        options={"node_limit": node_limit, "mip_rel_gap": 1e-5},
    )
    if not result.success:
        return None
    return np.asarray(result.x[:-1].reshape(tasks, vms).argmax(axis=1))
