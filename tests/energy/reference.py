"""The model and every policy again in plain Python: by brute force, sharing no code with the product."""

from collections import Counter, defaultdict
from statistics import fmean

import numpy as np

FULL = 1_000_000


def power(cpu):
    u = cpu / FULL
    if u == 0:
        return 0
    return 1 + (0.5 * u if u < 0.7 else 0.5 * 0.7 + 10 * (u - 0.7) ** 2)


class Reference:
    def __init__(self, cloud, workload):
        self.cloud = cloud
        self.size = cloud.servers // cloud.farms
        for name in ("arrival", "job_deadline", "duration", "cpu", "memory", "vm_type"):
            setattr(self, name, getattr(workload, name).tolist())
        self.jobs, self.parents, self.children = defaultdict(list), defaultdict(list), defaultdict(list)
        self.job = workload.job.tolist()
        for task, job in enumerate(self.job):
            self.jobs[job].append(task)
        for parent, child, transfer in zip(*(column.tolist() for column in workload.edges), strict=True):
            self.parents[child].append((parent, transfer))
            self.children[parent].append(child)
        self.placed = {}
        self.used_cpu, self.used_memory = defaultdict(Counter), defaultdict(Counter)
        self.turn = 0

    def chain(self, task):
        return max((self.duration[c] + self.chain(c) for c in self.children[task]), default=0)

    def latest(self, task):
        return self.job_deadline[task] - self.chain(task) - self.duration[task]

    def earliest(self, task, farm):
        ready = [self.arrival[task]]
        for parent, transfer in self.parents[task]:
            server, start = self.placed[parent]
            ready.append(start + self.duration[parent] + (0 if server // self.size == farm else transfer))
        return max(ready)

    def slots(self, task, start):
        return range(start, start + self.duration[task])

    def fits(self, task, server, start):
        return server % 3 != self.vm_type[task] and all(
            self.used_cpu[t][server] + self.cpu[task] <= FULL
            and self.used_memory[t][server] + self.memory[task] <= FULL
            for t in self.slots(task, start)
        )

    def options(self, task):
        """Every feasible (server, start)."""
        return [
            (server, start)
            for server in range(self.cloud.servers)
            for start in range(self.earliest(task, server // self.size), self.latest(task) + 1)
            if self.fits(task, server, start)
        ]

    def total_power(self, t):
        return sum(map(power, self.used_cpu[t].values()))

    def time_of_use(self, t):
        return self.cloud.tariff[t * self.cloud.slot_seconds // 3600 % len(self.cloud.tariff)]

    def bill(self, t, units):
        kw = units / 10
        high = kw >= self.cloud.threshold_kw * self.cloud.servers
        return kw * (self.time_of_use(t) + (self.cloud.high_rate if high else self.cloud.low_rate))

    def cost(self):
        hours = self.cloud.slot_seconds / 3600
        return hours * sum(self.bill(t, self.total_power(t)) for t in list(self.used_cpu))

    def book(self, task, sign):
        server, start = self.placed[task]
        for t in self.slots(task, start):
            self.used_cpu[t][server] += sign * self.cpu[task]
            self.used_memory[t][server] += sign * self.memory[task]

    def remove(self, tasks):
        for task in tasks:
            if task in self.placed:
                self.book(task, -1)
                del self.placed[task]

    def run(self, choose):
        for tasks in self.jobs.values():
            before = {task: self.placed[task] for task in tasks if task in self.placed}
            self.remove(tasks)
            for task in tasks:
                choice = choose(task)
                if choice is None:
                    self.remove(tasks)
                    self.placed |= before
                    for restored in before:
                        self.book(restored, 1)
                    break
                self.placed[task] = choice
                self.book(task, 1)
        return dict(self.placed)

    def round_robin(self):
        def choose(task):
            ranked = sorted(self.options(task), key=lambda o: ((o[0] - self.turn) % self.cloud.servers, o[1]))
            if not ranked:
                return None
            self.turn = ranked[0][0] + 1
            return ranked[0]

        return self.run(choose)

    def greedy(self, history=None):
        history = history or Counter()

        def choose(task):
            totals = {t: self.total_power(t) for t in range(self.arrival[task], self.job_deadline[task])}
            scores = {}
            for server, start in self.options(task):
                increase = congestion = 0
                for t in self.slots(task, start):
                    cpu = self.used_cpu[t][server]
                    after = totals[t] - power(cpu) + power(cpu + self.cpu[task])
                    increase += self.bill(t, after) - self.bill(t, totals[t])
                    congestion += history[server, t]
                scores[server, start] = increase + abs(increase) * 0.2 * congestion
            least = min(scores.values(), default=0)
            tied = [option for option, score in scores.items() if score <= least + 1e-5]
            return min(tied, key=lambda option: option[::-1], default=None)

        return self.run(choose)

    def ferpts_style(self):
        history, passes = Counter(), []
        for number in range(6):
            placed = self.greedy(history)
            passes.append((-len(placed), self.cost(), number, placed))
            history.update((s, t) for t, row in self.used_cpu.items() for s in row if row[s] > 700_000)
        return min(passes)[-1]

    def dqn(self, params):
        def best(stage, rows):
            values = np.array(list(rows.values()))
            for layer in range(3):
                weights = params[stage][f"Dense_{layer}"]
                values = values @ np.asarray(weights["kernel"]) + np.asarray(weights["bias"])
                values = np.maximum(values, 0) if layer < 2 else values
            return list(rows)[int(np.argmax(values >= values.max() - 1e-12))]

        def choose(task):
            servers = defaultdict(list)
            for server, start in self.options(task):
                if start < self.earliest(task, server // self.size) + 8:
                    servers[server // self.size, start].append(server)
            if not servers:
                return None
            farm, start = best("farm", {o: self.farm_row(task, *o, servers[o]) for o in sorted(servers)})
            return best("server", {s: self.server_row(task, s, start) for s in servers[farm, start]}), start

        return self.run(choose)

    def task_row(self, task):
        return [4 * self.cpu[task] / FULL, 4 * self.memory[task] / FULL, min(self.duration[task] / 3, 2)]

    def price_row(self, task, start):
        slots, threshold = self.slots(task, start), self.cloud.threshold_kw * self.cloud.servers * 10
        powers = [self.total_power(t) / threshold for t in slots]
        price = fmean(map(self.time_of_use, slots)) / fmean(map(abs, self.cloud.tariff))
        return [price - 1, min(fmean(powers), 3) - 1, min(max(powers), 3) - 1]

    def usage(self, task, server, start):
        """Mean share of time on, free CPU and free memory."""
        slots = self.slots(task, start)
        return (
            fmean(self.used_cpu[t][server] > 0 for t in slots),
            1 - fmean(self.used_cpu[t][server] for t in slots) / FULL,
            1 - fmean(self.used_memory[t][server] for t in slots) / FULL,
        )

    def farm_row(self, task, farm, start, feasible):
        job = self.jobs[self.job[task]]
        elsewhere = [self.placed[other][0] // self.size != farm for other in job if other < task]
        usage = {s: self.usage(task, s, start) for s in range(farm * self.size, (farm + 1) * self.size)}
        on, free_cpu, free_memory = map(fmean, zip(*usage.values(), strict=True))
        return [
            *self.task_row(task),
            min(self.chain(task) / 3, 2),
            min((job[-1] - task) / 6, 1),
            fmean(elsewhere or [0]),
            (start - self.earliest(task, farm)) / 8,
            1 / (1 + self.latest(task) - start),
            *self.price_row(task, start),
            *(free_cpu, free_memory, on),
            *max(usage[s][:2] for s in feasible),
        ]

    def server_row(self, task, server, start):
        on, free_cpu, _ = self.usage(task, server, start)
        peaks = (
            max(used[t][server] for t in self.slots(task, start))
            for used in (self.used_cpu, self.used_memory)
        )
        return [
            *self.task_row(task),
            *self.price_row(task, start)[:2],
            *(1 - p / FULL for p in peaks),
            free_cpu,
            on,
        ]
