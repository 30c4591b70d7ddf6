"""The study's rules in plain Python, sharing no code with the package."""

import heapq
import math
import statistics


def pick(weights, draw):
    """`weights` maps each node to its weight, in node order."""
    target, running = draw * sum(weights.values()), 0.0
    for node, weight in weights.items():
        running += weight
        if running > target:
            return node
    return node


def choose(strategy, predicted, typical, actual, free, top, draws):
    open_nodes = [node for node, share in enumerate(free) if share > 0]
    candidates = sorted(sorted(open_nodes, key=lambda node: -predicted[node])[:top])
    if strategy in ("greedy", "best-average", "true-greedy"):
        score = {"greedy": predicted, "best-average": typical, "true-greedy": actual}[strategy]
        return max(open_nodes, key=score.__getitem__)
    if strategy == "weighted":
        return pick({node: predicted[node] * free[node] for node in candidates}, draws[0])
    emptiest = [node for node in open_nodes if free[node] == max(free)]
    pool = {"random": open_nodes, "least-loaded": emptiest}.get(strategy, candidates)
    first = pick(dict.fromkeys(pool, 1), draws[0])
    if strategy == "two-choices" and len(pool) > 1:
        second = pick({node: 1 for node in pool if node != first}, draws[1])
        return second if free[second] > free[first] else first
    return first


def schedule(strategy, times, revealed, predict, arrivals, online):
    """(node, utility) per arrival, on an absolute clock with a heap of departures.

    `times` maps each task to its solo time on every node; `predict` maps the known cells to such a table.
    """
    nodes = range(online.nodes)
    known, busy, departures, now, results = set(revealed), [0] * online.nodes, [], 0.0, []
    for index, (task, gap, hold, draws) in enumerate(arrivals):
        if index % online.refit_every == 0:
            guess = predict(known)
            believed = {t: [times[t][v] if (t, v) in known else guess[t][v] for v in nodes] for t in times}
            average = [statistics.geometric_mean(row[v] for row in believed.values()) for v in nodes]
        while departures and departures[0][0] <= now:
            busy[heapq.heappop(departures)[1]] -= 1
        if min(busy) == online.slots:
            results.append((-1, 0.0))
        else:
            predicted, typical, actual = (
                [min(row) / (row[v] * (1 + online.interference * busy[v])) for v in nodes]
                for row in (believed[task], average, times[task])
            )
            free = [1 - count / online.slots for count in busy]
            node = choose(strategy, predicted, typical, actual, free, online.candidates, draws)
            results.append((node, actual[node]))
            known.add((task, node))
            busy[node] += 1
            heapq.heappush(departures, (now + hold, node))
        now += gap
    return results


def similarity(measure, one, other):
    """Each task is a {node: value} dictionary."""
    shared = [node for node in one if node in other]
    if len(shared) < 3:
        return 0.0
    if measure == "jaccard":
        a, b = ({n: x < statistics.median(task.values()) for n, x in task.items()} for task in (one, other))
        return sum(a[node] == b[node] for node in shared) / len(one.keys() | other.keys())
    a, b = [one[node] for node in shared], [other[node] for node in shared]
    if measure == "pearson":
        return statistics.correlation(a, b)
    return sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b))


def neighbour_estimate(measure, tasks, task, node, neighbours):
    """The similarity-weighted mean of the closest other tasks' values on the node, or None."""
    others = [other for index, other in enumerate(tasks) if index != task and node in other]
    scored = [(similarity(measure, tasks[task], other), other[node]) for other in others]
    closest = sorted((pair for pair in scored if pair[0] > 0), key=lambda pair: -pair[0])[:neighbours]
    return sum(s * value for s, value in closest) / sum(s for s, _ in closest) if closest else None


def erlang_b(servers, offered):
    blocking = 1.0
    for count in range(1, servers + 1):
        blocking = offered * blocking / (count + offered * blocking)
    return blocking
