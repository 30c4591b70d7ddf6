"""The study's rules and heuristics again, in plain Python, sharing no code with the product."""

import math
from fractions import Fraction
from itertools import combinations, product


def objective(seconds, price, failure_rate, weights, assignment):
    def terms(chosen):
        busy = [sum(row[vm] for row, at in zip(seconds, chosen, strict=True) if at == vm) for vm in vms]
        hazard = sum(failure_rate[vm] * busy[vm] for vm in vms)
        return max(busy), sum(price[vm] * busy[vm] for vm in vms), 1 - math.exp(-hazard)

    vms = range(len(price))
    base = terms([task % len(vms) for task in range(len(seconds))])
    return sum(
        weight * term / unit for weight, term, unit in zip(weights, terms(assignment), base, strict=True)
    )


def shortest_makespan(seconds):
    vms = range(len(seconds[0]))
    return min(
        max(sum(row[vm] for row, at in zip(seconds, chosen, strict=True) if at == vm) for vm in vms)
        for chosen in product(vms, repeat=len(seconds))
    )


def ant(seconds, pheromone, alpha, beta, draws):
    busy, chosen = [0.0] * len(seconds[0]), []
    for row, trail, draw in zip(seconds, pheromone, draws, strict=True):
        weights = [trail[vm] ** alpha * (busy[vm] + row[vm]) ** -beta for vm in range(len(busy))]
        vm = next(vm for vm in range(len(busy)) if sum(weights[: vm + 1]) > draw * sum(weights))
        busy[vm] += row[vm]
        chosen.append(vm)
    return chosen


def anneal(score, start, vms, temperatures, draws):
    """Return the last assignment and the best."""
    current = best = list(start)
    for temperature, (pick, aim, kind, luck) in zip(temperatures, draws, strict=True):
        task, proposal = int(pick * len(start)), list(current)
        if kind < 0.5:
            partner = (task + 1 + int(aim * (len(start) - 1))) % len(start)
            proposal[task], proposal[partner] = current[partner], current[task]
        else:
            proposal[task] = (current[task] + 1 + int(aim * (vms - 1))) % vms
        rise = score(proposal) - score(current)
        if rise <= 0 or 1 - luck <= math.exp(-rise / temperature):
            current = proposal
        best = min(best, current, key=score)
    return current, best


def dtw(first, second):
    cost = {(-1, -1): 0.0}
    for (i, a), (j, b) in product(enumerate(first), enumerate(second)):
        before = [(i - 1, j), (i, j - 1), (i - 1, j - 1)]
        cost[i, j] = abs(a - b) + min(cost.get(cell, math.inf) for cell in before)
    return cost[len(first) - 1, len(second) - 1]


class Line:
    """Visible slots and a backlog."""

    def __init__(self, arrivals, slots):
        self.backlog, self.slots, self.arrivals, self.now = (
            list(range(len(arrivals))),
            [None] * slots,
            arrivals,
            0,
        )
        self.refill()

    def refill(self):
        while self.backlog and self.arrivals[self.backlog[0]] <= self.now and None in self.slots:
            self.slots[self.slots.index(None)] = self.backlog.pop(0)

    def waiting(self):
        return sum(job is not None for job in self.slots) + sum(
            self.arrivals[j] <= self.now for j in self.backlog
        )


class Pool(Line):
    """DeepRM. A job is (arrival, duration, demand)."""

    def __init__(self, jobs, slots):
        super().__init__([job[0] for job in jobs], slots)
        self.jobs, self.start, self.withheld = jobs, {}, 0

    def free(self, time):
        running = [
            self.jobs[j][2] for j, start in self.start.items() if start <= time < start + self.jobs[j][1]
        ]
        return [10 - sum(demand[resource] for demand in running) for resource in (0, 1)]

    def earliest(self, job):
        if job is not None:
            _, duration, demand = self.jobs[job]
            for start in range(self.now, self.now + 20 - duration + 1):
                if all(demand[r] <= self.free(t)[r] for t in range(start, start + duration) for r in (0, 1)):
                    return start
        return None

    def finish(self, job):
        return self.start.get(job, math.inf) + self.jobs[job][1]

    def done(self):
        return all(self.finish(job) <= self.now for job in range(len(self.jobs)))

    def step(self, action):
        job = self.slots[action] if action < len(self.slots) else None
        start, reward = self.earliest(job), 0.0
        if start is None:
            self.withheld += any(self.earliest(job) == self.now for job in self.slots)
            reward = -sum(
                1 / job[1] for j, job in enumerate(self.jobs) if job[0] <= self.now < self.finish(j)
            )
            self.now += 1
        else:
            self.start[job], self.slots[action] = start, None
        self.refill()
        return reward

    def choose(self, policy):
        fits = {slot: self.jobs[job] for slot, job in enumerate(self.slots) if self.earliest(job) == self.now}
        clogged = all(job is not None and self.jobs[job][1] >= 10 for job in self.slots)
        if policy == "sjf-hold" and self.now < 50 and not clogged:
            fits = {slot: job for slot, job in fits.items() if job[1] < 10}
        if not fits:
            return len(self.slots)
        free = self.free(self.now)
        short = {slot: Fraction(1, job[1]) for slot, job in fits.items()}
        aligned = {slot: Fraction(job[2][0] * free[0] + job[2][1] * free[1]) for slot, job in fits.items()}
        both = {
            slot: short[slot] / max(short.values()) + aligned[slot] / max(aligned.values()) for slot in fits
        }
        merit = {"sjf": short, "sjf-hold": short, "packer": aligned, "tetris": both}[policy]
        return max(merit, key=merit.get)


class Cluster(Line):
    """TVW-RL. A workload is (arrival, peak, usage series per resource, outlook series)."""

    def __init__(self, work, machines, slots):
        super().__init__([each[0] for each in work], slots)
        self.work, self.machines, self.placed, self.flagged = work, machines, {}, set()

    def length(self, job):
        return len(self.work[job][2][0])

    def running(self, machine):
        return [
            j for j, (at, start) in self.placed.items() if at == machine and self.now < start + self.length(j)
        ]

    def amount(self, kind, job, resource):
        _, peak, usage, outlook = self.work[job]
        age = self.now - self.placed[job][1] if job in self.placed else 0
        return {
            "usage": usage[resource][age],
            "peak": peak[resource],
            "class": peak[resource] * outlook[age],
        }[kind]

    def free(self, kind, machine):
        return [8 - sum(self.amount(kind, job, r) for job in self.running(machine)) for r in (0, 1)]

    def admits(self, action):
        slot, machine = divmod(action, self.machines)
        job = self.slots[slot] if slot < len(self.slots) else None
        return job is not None and all(self.work[job][1][r] <= self.free("usage", machine)[r] for r in (0, 1))

    def done(self):
        return len(self.placed) == len(self.work) and not any(map(self.running, range(self.machines)))

    def step(self, action):
        penalty = 0.0
        if self.admits(action):
            slot, machine = divmod(action, self.machines)
            self.placed[self.slots[slot]], self.slots[slot] = (machine, self.now), None
        else:
            penalty, overshot = 50 * self.waiting(), set()
            for machine, resource in product(range(self.machines), (0, 1)):
                jobs = self.running(machine)
                used = [self.amount("usage", job, resource) for job in jobs]
                penalty += 0.1 * sum(a * b for a, b in combinations(used, 2))
                if sum(used) > 8:
                    penalty += 30_000 * any(job not in self.flagged for job in jobs)
                    overshot.update(jobs)
                elif jobs:
                    penalty += (8 - sum(used)) ** 3
            self.flagged |= overshot
            self.now += 1
        self.refill()
        return -penalty

    def choose(self, policy):
        kind = {"best-fit-usage": "usage", "best-fit-class": "class"}.get(policy, "peak")
        room, aligned, small = {}, {}, {}
        for action in filter(self.admits, range(len(self.slots) * self.machines)):
            job, free = self.slots[action // self.machines], self.free(kind, action % self.machines)
            need = [self.amount("class" if kind == "class" else "peak", job, r) for r in (0, 1)]
            if need[0] <= free[0] and need[1] <= free[1]:
                room[action] = sum(free) - sum(need)
                aligned[action] = Fraction(need[0] * free[0] + need[1] * free[1])
                small[action] = 1 / Fraction(self.length(job) * sum(need))
        if not room:
            return len(self.slots) * self.machines
        if policy == "tetris":
            return max(
                room, key=lambda a: aligned[a] / max(aligned.values()) + small[a] / max(small.values())
            )
        return min(room, key=room.get)
