"""The profiler and its trace, explanations, and kernels' names in other profilers."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from torch import nn

import tiercel
from compare import climb
from exporting import COMMAND, command, save


def data_in(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text())[1])


def data_of(profile):
    with tempfile.NamedTemporaryFile(suffix=".html") as file:
        profile.save(file.name)
        return data_in(Path(file.name))


def table(profile, title):
    """Each row of the page's table whose title starts so, by heading."""
    (found,) = (each for each in data_of(profile)["tables"] if each["title"].startswith(title))
    return [dict(zip(found["headings"], row, strict=True)) for row in found["rows"]]


def rows(profile, title):
    """Each row of one printed table, by heading."""
    _, heading, *lines = str(profile).partition("\n" + title)[2].partition("\n\n")[0].splitlines()
    return [dict(zip(*(re.split(r"  +", text.strip()) for text in (heading, line)), strict=False)) for line in lines]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(256, 512)])

    def forward(self, x):
        hidden = self.blocks[0](x).relu()
        return hidden.softmax(-1)


def compiled(fn):
    return torch.compile(fn, backend="tiercel", options={"tier": "baseline"})


def test_each_kernel_has_its_calls_work_ops_and_place():
    net, x = compiled(Net()), torch.randn(64, 256)
    with tiercel.profile() as profile:
        for _ in range(6):
            net(x)
    net(x)
    kernels = {row["ops"]: row for row in table(profile, "Kernels")}
    product = kernels["linear+relu"]
    assert (set(kernels), product["calls"], product["tier"]) == ({"linear+relu", "softmax"}, "5", "baseline")
    assert re.fullmatch(r"blocks.0, test_profile.py:\d+ \(hidden = self.blocks\[0\]\(x\).relu\(\)\)", product["where"])
    assert {row["ops"] for row in table(profile, "Ops on the interpreter")} == {"linear", "relu", "softmax"}
    (totals,) = table(profile, "Calls by tier, and time in ms")
    assert (totals["interpreter"], totals["baseline"]) == ("1", "5")
    assert all(0 < float(totals[part]) < float(totals["in calls"]) for part in ("guards", "recording", "compiling"))
    assert re.search(r"[1-9]\d* GFLOP/s in float32, and [1-9]\d* GB/s", str(profile))


def kernels_in_page(profile):
    return {each["name"]: each for each in data_of(profile)["kernels"] if each["tier"] != "interpreter"}


def test_bytes_and_flops_are_counted_exactly():
    def fn(x, w, table, ids):
        return x @ w, (x * 2 + 1).sum(1), table[ids]

    args, run = (torch.randn(40, 64), torch.randn(64, 48), torch.randn(9000, 16), torch.arange(10)), compiled(fn)
    run(*args)
    with tiercel.profile() as profile:
        run(*args)
    work = {name: (each["bytes"], each["flops"]) for name, each in kernels_in_page(profile).items()}
    assert work["matmul"] == (4 * (40 * 64 + 64 * 48 + 40 * 48), 2 * 40 * 64 * 48)
    assert work["mul_add_sum"] == (4 * (40 * 64 + 40), 3 * 40 * 64)
    assert work["index"] == (2 * 4 * 10 * 16 + 8 * 10, 0)


def test_a_convolution_is_credited_with_each_multiplication():
    run, x = compiled(nn.Conv2d(64, 64, 3, bias=False)), torch.randn(1, 64, 30, 30)
    run(x)
    with tiercel.profile() as profile:
        run(x)
    assert sum(each["flops"] for each in kernels_in_page(profile).values()) == 2 * 64**2 * 9 * 28**2


def broken(x, label):
    x = x.sin()
    print(end="")
    return torch.special.airy_ai(x) + len(label)


def test_dynamos_breaks_recompiles_and_limit_and_ops_in_pytorch():
    run = compiled(broken)
    with torch._dynamo.config.patch(recompile_limit=2), tiercel.profile() as profile:
        for label in ("a", "bb", "ccc"):
            run(torch.ones(3), label)
    events = {row["kind"]: row for row in table(profile, "Events")}
    assert set(events) == {"capture", "graph break", "recompile", "recompile limit"}
    assert re.search(r'test_profile.py:\d+ \(print\(end=""\)\)', events["graph break"]["what"])
    assert events["recompile"]["what"].endswith("label == 'a'")
    assert re.search(r"broken.* hit recompile_limit \(2\)", events["recompile limit"]["what"])
    assert [(row["calls"], row["op"]) for row in table(profile, "Ops run in PyTorch")] == [
        ("2", "aten.special_airy_ai.default")
    ]


def test_the_trace_nests_and_has_the_background_on_its_own_track(tmp_path):
    (tmp_path / "f.tir").write_text("def f(x, k):\n    return (x * k).exp().sum()\n")
    f = tiercel.load(tmp_path / "f.tir")
    x = torch.ones(1 << 20)
    with tiercel.profile() as profile:
        f(x, 1), f(x, 2)
        calls = 2 + len(climb(f, x, 3))
        tiercel.wait()
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert {tracks[event["tid"]] for event in events if event["name"] == "optimizing"} == {"compiler"}
    assert [event["args"]["detail"] for event in events if event["ph"] == "i"] == ["f: k: expected 1, got 2"]
    assert sum(event.get("cat") == "call" for event in events) == calls
    for track in tracks:
        spans, open_ends = [event for event in events if event["ph"] == "X" and event["tid"] == track], []
        for event in sorted(spans, key=lambda event: (event["ts"], -event["dur"])):
            start, end = round(event["ts"] * 1e3), round((event["ts"] + event["dur"]) * 1e3)
            open_ends = [other for other in open_ends if other > start]
            assert all(end <= other for other in open_ends)
            assert len(open_ends) == (event["cat"] != "call" and event["name"] not in ("optimizing", "waiting"))
            open_ends.append(end)


def test_an_empty_profile_and_its_misuse(tmp_path):
    with tiercel.profile() as profile, pytest.raises(RuntimeError, match="already running"):
        profile.__enter__()
    assert str(profile).startswith("Nothing ran in Tiercel.\nCall compiled code inside")
    with pytest.raises(ValueError, match=r"must end in \.json"):
        profile.save(tmp_path / "profile.txt")
    with pytest.raises(FileNotFoundError):
        profile.save(tmp_path / "absent/trace.json")
    with pytest.raises(ValueError, match="null byte"):
        profile.save(f"{tmp_path}/kept\0.json")
    assert list(tmp_path.iterdir()) == []


def test_the_command_profiles_an_exported_program(tmp_path):
    path = save(tmp_path / "net.pt2", Net(), torch.randn(64, 256))
    done = command("profile", path, "--repeat=4", "--trace", tmp_path / "t.json", "--html", tmp_path / "p.html")
    product = next(row for row in rows(done.stdout, "Top kernels") if row.get("ops") == "linear+relu")
    assert product["calls"] == "3"
    assert "at blocks.0, test_profile.py:" in done.stdout
    assert (done.stdout[:10], "Python" in done.stdout, "--html" in done.stdout) == ("Wall time:", False, True)
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert "linear_relu" in (tmp_path / "p.html").read_text()


def test_explain_calls_once_and_covers_each_graph():
    def fn(x, label):
        return broken(x.add_(1), label)

    x = torch.zeros(3)
    text = tiercel.explain(fn, x, label="a")
    assert x.tolist() == [1, 1, 1]
    for part in (
        "is from fn, at",
        "ends at a graph break",
        "variant 1",
        "l_x_ is float32[3]",
        "writes to l_x_",
        "sin: sin, at",
        "aten.special_airy_ai.default",
    ):
        assert part in text


def test_explain_says_why_a_compiled_function_recompiled():
    run = compiled(lambda x, label: x + len(label))
    with torch._dynamo.config.patch(recompile_limit=2):
        for label in ("a", "bb", "bb", "ccc"):
            run(torch.ones(3), label)
        assert "1 on interpreter, 2 on baseline" in tiercel.explain(run, torch.ones(3), "bb")
        text = tiercel.explain(run, torch.ones(3), "ccc")
    for part in ("No graph ran", "this guard failed: label == 'a'", "reached Dynamo's recompile limit"):
        assert part in text


def test_kernels_have_names_in_pytorchs_profiler():
    net, x = compiled(Net()), torch.randn(64, 256)
    want = net(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as theirs:
        torch.testing.assert_close(net(x), want)
    assert [event.name for event in theirs.events() if "tiercel" in event.name] == [
        "tiercel::linear_relu",
        "tiercel::softmax",
    ]


@pytest.mark.parametrize(("tier", "setting"), [("baseline", "1"), ("optimized", "1"), ("baseline", "0")])
def test_kernels_have_names_for_linux_perf_on_request(tmp_path, tier, setting):
    (tmp_path / "f.tir").write_text("def f(x: float32[99]):\n    return relu(x * 2)\n")
    arguments = [COMMAND, "run", tmp_path / "f.tir", "--repeat=2", "--tier", tier]
    with subprocess.Popen(arguments, env=os.environ | {"TIERCEL_PERF": setting}, stdout=subprocess.DEVNULL) as child:
        names = Path(f"/tmp/perf-{child.pid}.map")
    text = names.read_text() if names.exists() else ""
    names.unlink(missing_ok=True)
    assert re.fullmatch(rf"[0-9a-f]+ [1-9a-f][0-9a-f]+ tiercel::mul_relu \[{tier}\]\n" * int(setting), text)
