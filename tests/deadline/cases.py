"""Small workloads written out job by job."""

import numpy as np

from drlalloc.studies.deadline.model import CRITICAL, GENERAL, STREAMING, Jobs


def job(arrival, executors, time, deadline=0, batches=1, sensitivity=1.0):
    category = GENERAL if not deadline else STREAMING if batches > 1 else CRITICAL
    return arrival, category, float(time), deadline, batches, sensitivity, float(executors)


def workload(*jobs):
    columns = [np.array(column) for column in zip(*jobs, strict=True)]
    return Jobs(*columns, executors=np.repeat(columns[-1].astype(int), columns[4]))
