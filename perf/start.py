"""A new process from its first call: the first result, the time to full speed, and peak memory."""

import resource
import statistics
import tempfile
import time
from pathlib import Path

import torch

from measuring import Row, first_call, in_new_process, meets, milliseconds, table
from workloads.models import resnet50

SECONDS, WINDOW = 10, 5
PLOT = Path(__file__).parent.parent / "build" / "latency.svg"
Timeline = list[tuple[float, float]]  # When each call ended, in seconds, and its milliseconds.


def follow(name: str) -> tuple[Timeline, float]:
    import torch._dynamo  # noqa: F401  Every engine pays for this import before the clock starts.

    fn, args = resnet50()
    start = time.perf_counter()
    engine = first_call(name, fn, args)
    timeline = [(first := time.perf_counter() - start, first * 1e3)]
    while timeline[-1][0] < first + SECONDS:
        latency = milliseconds(engine, args)
        timeline.append((time.perf_counter() - start, latency))
    return timeline, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def promotion() -> float:
    """What the second call, which compiles, takes beyond a later one."""
    fn, args = resnet50()
    compiled = torch.compile(fn, backend="tiercel", options={"tier": "baseline"})
    _, second, *later = (milliseconds(compiled, args) for _ in range(7))
    return second - statistics.median(later)


def summary(timeline: Timeline, megabytes: float) -> Row:
    """Full speed begins with the first few calls whose median is within 5% of the last seconds' median."""
    first, calls = timeline[0][0], timeline[1:]
    settled = statistics.median(ms for end, ms in calls if end > first + SECONDS - 3)
    windows = (calls[k : k + WINDOW] for k in range(len(calls)))
    end, ms = next(window[0] for window in windows if statistics.median(ms for _, ms in window) <= 1.05 * settled)
    return {
        "first, s": first,
        "then full": max(end - ms / 1e3 - first, 0),
        "settled, ms": settled,
        "peak, MB": megabytes,
    }


def plot(timelines: dict[str, Timeline]) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7.5, 3), layout="constrained")
    for name, timeline in timelines.items():
        axes.plot(*zip(*timeline[1:], strict=True), label=name, linewidth=1)
    slowest = max(statistics.median(ms for _, ms in timeline) for timeline in timelines.values())
    axes.set(xlabel="seconds since the first call", ylabel="ms per call", xlim=0, ylim=(0, 1.6 * slowest))
    axes.set_title(f"ResNet-50, batch 1, {torch.get_num_threads()} threads, empty caches")
    axes.legend(ncols=len(timelines), frameon=False, loc="lower center")
    figure.savefig(PLOT, metadata={"Date": None})
    print(f"The plot is in {PLOT}")


def start() -> bool:
    runs = {}
    for name in ("eager", "capture", "inductor", "frozen", "onnx", "openvino", "tiercel"):
        with tempfile.TemporaryDirectory() as cache:
            caches = {"TORCHINDUCTOR_CACHE_DIR": cache, "TIERCEL_CACHE_DIR": cache, "TMPDIR": cache}
            runs[name] = in_new_process(follow, name, **caches)
            if name == "tiercel":
                runs["tiercel, warm cache"] = in_new_process(follow, name, **caches)
    rows = table("resnet50", ((name, summary(*run)) for name, run in runs.items()))
    plot({name: runs[name][0] for name in ("eager", "inductor", "frozen", "onnx", "tiercel")})
    ours = rows["tiercel"]
    return (
        meets("first result over Dynamo's alone", ours["first, s"] / rows["capture"]["first, s"], most=1.5)
        & meets("promotion to the baseline tier, ms", in_new_process(promotion), most=100)
        & meets("seconds to full speed", ours["then full"], most=5)
        & meets("with a warm cache", rows["tiercel, warm cache"]["then full"], most=1)
        & meets("peak memory, MB", ours["peak, MB"], most=round(1.1 * rows["eager"]["peak, MB"] + 100))
    )
