"""The printed profile: where the wall time went, the top kernels, and the causes with what to do."""

import collections
import logging
import re
import threading
import time
import unicodedata

import pytest
import torch
from torch import nn

import tiercel
from compare import climb
from test_profile import broken, compiled, rows, table

CAUSES = "Why code was compiled again"


def lines_of(profile):
    lines = str(profile).splitlines()
    assert len(lines) <= 60
    assert max(sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in lines) <= 100
    return lines


def phases_of(profile):
    """The milliseconds of each, which are checked to add up to the wall time."""
    amount, unit = re.fullmatch(r"Wall time: (\S+) (m?s)", lines_of(profile)[0]).groups()
    found = table(profile, "Wall time")
    phases = {row["went to"]: float(row["ms"]) for row in found}
    assert sum(phases.values()) == pytest.approx(float(amount) * (1e3 if unit == "s" else 1), rel=0.011)
    assert sum(float(row["share"][:-1]) for row in found) == pytest.approx(100, abs=0.5)
    return phases


def total(profile, title, column="ms"):
    return pytest.approx(sum(float(row[column] or 0) for row in table(profile, title)), rel=0.011)


def loaded(folder, text, **options):
    (folder / "f.tir").write_text(text)
    return tiercel.load(folder / "f.tir", options)


@pytest.mark.full
def test_generating_with_a_llama_through_dynamo():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=12, num_attention_heads=2
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.forward = torch.compile(model.forward, backend="tiercel")
    with tiercel.profile() as profile:
        model.generate(torch.tensor([[5, 6, 7]]), min_new_tokens=8, max_new_tokens=8)
    assert any(re.match(r" +[\d.]+% +[\d.]+  Dynamo ", line) for line in lines_of(profile)[:10])
    assert {"Dynamo", "translating", "recording", "interpreter", "compiling", "kernels"} < set(phases_of(profile))
    assert re.search(r"\d\d kernels at model\.layers\.\*\.", str(profile))
    for cause in table(profile, CAUSES):
        assert cause["kind"] == "recompile"
        assert ("dynamic=True" in cause["what to do"]) != cause["what"].endswith("actual 1")
        assert re.search(r"test_profile_summary.py:\d+ \(model.generate", cause["where"])


def test_nested_work_counts_once_in_training():
    run, x = compiled(lambda x: torch.linalg.matrix_exp(x.sin()).sum()), torch.randn(4, 4, requires_grad=True)
    with torch.enable_grad(), tiercel.profile() as profile:
        for _ in range(4):
            run(x).backward()
        assert "Dynamo" in str(profile)
    phases = phases_of(profile)
    assert len(phases) == 9
    assert phases["kernels"] == total(profile, "Kernels")
    assert phases["ops in PyTorch"] == total(profile, "Ops run in PyTorch")
    assert phases["compiling"] == total(profile, "Calls by tier", "compiling")
    (capture,) = (row for row in table(profile, "Events") if row["kind"] == "capture")
    assert capture["times"] == "1"
    # The backend's forward is part of the capture, and its backward comes later.
    assert phases["Dynamo"] < float(capture["ms"]) < 1.01 * (phases["Dynamo"] + phases["translating"])


def test_only_the_time_inside_counts_and_the_background_is_apart(tmp_path):
    f, x = loaded(tmp_path, "def f(x):\n    return (x * 1.37).tanh().sum()\n"), torch.ones(1 << 20)
    profile, inside = tiercel.profile(), 0
    for work in (lambda: time.sleep(0.05), lambda: (climb(f, x), tiercel.wait())):
        start = time.perf_counter()
        with profile:
            work()
        inside += 1e3 * (time.perf_counter() - start)
        time.sleep(0.1)
    phases = phases_of(profile)
    assert 50 <= phases["plain Python"] < sum(phases.values()) <= 1.01 * inside
    assert re.search(r"the compiler worked for [\d.]+ m?s in the background", str(profile))


def test_threads_that_overlap_share_the_wall_time(tmp_path):
    f, x = loaded(tmp_path, "def f(x):\n    return x @ x\n", tier="baseline"), torch.ones(256, 256)
    f(x), f(x)
    start = threading.Barrier(4)
    threads = [threading.Thread(target=lambda: [start.wait(), *(f(x) for _ in range(20))]) for _ in range(4)]
    with tiercel.profile() as profile:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert set(phases_of(profile)) == {"kernels", "call overhead", "plain Python"}
    assert "Calls came from 4 threads" in str(profile)
    assert re.search(r"Top kernels, of [\d.]+ m?s summed over 4 calling threads\n", str(profile))


def test_a_run_too_long_for_the_timeline_still_adds_up(tmp_path):
    f, x = loaded(tmp_path, "def f(x):\n    return x + 1\n", tier="baseline"), torch.ones(2)
    f(x), f(x)
    with tiercel.profile() as profile:
        for _ in range(40_000):
            f(x)
    phases = phases_of(profile)
    assert phases["kernels"] == total(profile, "Kernels")
    assert phases["kernels"] + phases["call overhead"] == total(profile, "Calls by tier", "in calls")


def test_each_cause_has_its_line_and_a_remedy():
    run = compiled(broken)
    with torch._dynamo.config.patch(recompile_limit=3), tiercel.profile() as profile:
        for label in ("a", "bb", "ccc", "dddd"):
            run(torch.ones(3), label)
    causes = table(profile, CAUSES)
    assert causes[0]["kind"] == "recompile limit"
    by_kind = {cause["kind"]: cause for cause in reversed(causes)}
    for kind, code, remedy in (
        ("recompile limit", "len(label)", "raise that limit"),
        ("recompile", "len(label)", "takes this for a constant"),
        ("graph break", 'print(end="")', "Move this line out"),
        ("op in PyTorch", "airy_ai(x)", "write it with other ops"),
    ):
        assert re.search(rf"test_profile.py:\d+ .*{re.escape(code)}", by_kind[kind]["where"])
        assert remedy in by_kind[kind]["what to do"]
        assert any(line.startswith(f"  {kind}, ") for line in lines_of(profile))
    assert by_kind["recompile"]["times"] == "2"


def test_the_kernels_of_repeated_layers_are_one_row():
    layers = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3)))
    run = compiled(nn.Sequential(layers))
    with tiercel.profile() as profile:
        for _ in range(3):
            run(torch.ones(4, 8))
    assert (rows(profile, "Top kernels")[0]["calls"], len(table(profile, "Kernels"))) == ("6", 3)
    assert re.search(r"3 kernels at module 0\.\*\.0, linear.py:\d+ \(Linear.forward\)\n", str(profile))


def test_a_backward_kernel_has_the_place_of_its_forward():
    run = compiled(nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)))
    with torch.enable_grad(), tiercel.profile() as profile:
        for _ in range(3):
            run(torch.ones(4, 8)).sum().backward()
    places = [row["where"] for row in table(profile, "Kernels") if row["function"].endswith("_backward")]
    assert all(re.fullmatch(r"module \d, \w+.py:\d+ \((Linear|Tanh).forward\)", place) for place in places)
    assert {"module 0", "module 2"} <= {place.partition(",")[0] for place in places}


@pytest.mark.parametrize("keyword", [False, True])
def test_a_modules_path_leaves_out_how_a_decorator_reached_it(keyword):
    def decorated(*args, **kwargs):
        return (kwargs["model"] if keyword else args[0]).head(torch.ones(4, 8))

    run, model = compiled(decorated), nn.ModuleDict({"head": nn.Linear(8, 8)})
    with tiercel.profile() as profile:
        for _ in range(3):
            run(model=model) if keyword else run(model)
    assert "head" in {row["where"].partition(",")[0] for row in table(profile, "Kernels")}


@pytest.mark.parametrize(("first", "second", "helps"), [(3, 1, False), (1, 3, False), (3, 0, False), (10, 12, True)])
def test_dynamic_sizes_are_advised_only_where_they_help(first, second, helps):
    run = torch.compile(lambda x: x + 1, backend="tiercel", dynamic=False)
    with tiercel.profile() as profile:
        run(torch.ones(first)), run(torch.ones(second))
    (cause,) = table(profile, CAUSES)
    assert cause["what to do"].startswith("Pass dynamic=True" if helps else "Sizes 0 and 1")


def test_gradients_under_jit_are_one_stop_at_the_users_line():
    model, x = tiercel.jit(nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 2))), torch.ones(4, 8)
    with torch.no_grad():
        model(x), model(x)
    with torch.enable_grad(), tiercel.profile() as profile:
        for _ in range(12):
            model(x)
    stop, failure = table(profile, CAUSES)
    assert (stop["what"].startswith("it needs gradients"), failure["kind"]) == (True, "guard failure")
    for cause in (stop, failure):
        assert cause["where"].endswith("(model(x))")
        assert "torch.no_grad()" in cause["what to do"]


def test_a_model_that_never_ran_without_gradients_stops_at_the_users_line_too():
    model = tiercel.jit(nn.Sequential(nn.Linear(8, 8), nn.GELU()))
    with torch.enable_grad(), tiercel.profile() as profile:
        for _ in range(4):
            model(torch.ones(4, 8))
    (stop,) = table(profile, CAUSES)
    assert stop["where"].endswith("(model(torch.ones(4, 8)))")


@pytest.mark.parametrize("warm_calls", [3, 20])
def test_a_stop_in_the_warm_up_is_a_cause_of_each_later_call(warm_calls):
    marked, x = tiercel.jit(lambda x: torch.from_numpy((x * 2).numpy() + 1)), torch.ones(4)
    for _ in range(warm_calls):
        marked(x)
    with tiercel.profile() as profile:
        for _ in range(10):
            marked(x)
    (stop,) = table(profile, CAUSES)
    assert (stop["kind"], stop["times"]) == ("recording stopped", "10")
    assert "test_profile_summary.py" in stop["where"]


def test_a_break_and_a_limit_from_the_warm_up_are_still_causes():
    run, sized = compiled(broken), torch.compile(lambda x: x + 1, backend="tiercel", dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=2):
        run(torch.ones(3), "a")
        for size in (2, 3, 4):
            sized(torch.ones(size))
        with tiercel.profile() as profile:
            run(torch.ones(3), "a"), sized(torch.ones(4))
            str(profile)
    causes = {cause["kind"]: cause for cause in table(profile, CAUSES)}
    assert causes["graph break"]["where"].endswith('(print(end=""))')
    assert "lambda x: x + 1" in causes["recompile limit"]["where"]
    assert causes["graph break"]["times"] == causes["recompile limit"]["times"] == "1"


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_limit_that_was_not_passed_or_was_lifted_is_no_cause(is_reset):
    sized = torch.compile(lambda x: x + 1, backend="tiercel", dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=2):
        for size in range(2, 4 + is_reset):
            sized(torch.ones(size))
        if is_reset:
            torch.compiler.reset()
        with tiercel.profile() as profile:
            pass
    assert str(profile).startswith("Nothing ran")


def test_a_limit_that_sizes_hit_has_its_line_with_logging_off():
    sized = torch.compile(lambda x: x + 1, backend="tiercel", dynamic=False)
    logging.disable(logging.WARNING)
    try:
        with torch._dynamo.config.patch(recompile_limit=2), tiercel.profile() as profile:
            for size in (2, 3, 4):
                sized(torch.ones(size))
    finally:
        logging.disable(logging.NOTSET)
    limit, _ = table(profile, CAUSES)
    assert limit["what"].startswith("it hit recompile_limit (2), after: ")
    assert "lambda x: x + 1" in limit["where"]


def test_training_and_evaluating_needs_no_remedy():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).requires_grad_(False), torch.ones(2, 4)
    run = compiled(model)
    with tiercel.profile() as profile:
        with torch.enable_grad():
            run(x), model.eval(), run(x)
        with torch.no_grad():
            run(x)
    remedies = [cause["what to do"] for cause in table(profile, CAUSES)]
    assert [remedy.startswith("Nothing, if you both train and evaluate") for remedy in remedies] == [True, True]


def test_a_number_that_counts_a_loop_is_one_cause():
    summed, x = tiercel.jit(lambda x, n: sum(x * i for i in range(n))), torch.ones(4)
    with tiercel.profile() as profile:
        for call in range(200):
            summed(x, call % 20 + 1)
    (cause,) = table(profile, CAUSES)
    failures = [row for row in table(profile, "Events") if row["kind"] == "guard failure"]
    assert int(cause["times"]) == sum(int(row["times"]) for row in failures)
    assert re.fullmatch(r"n: expected .*, got \d+", cause["what"])
    assert cause["where"].endswith(f"test_profile_summary.py:{summed.__wrapped__.__code__.co_firstlineno}")
    assert "counts a loop" in cause["what to do"]


def test_wide_characters_count_as_two_columns():
    run = compiled(nn.Sequential(collections.OrderedDict({"模型" * 60: nn.Linear(8, 8)})))
    with tiercel.profile(for_threads=4) as profile:
        for _ in range(3):
            run(torch.ones(4, 8))
    assert "      at " + "模型" * 22 + "..." in lines_of(profile)


def test_recompiles_that_differ_only_in_a_size_are_one_cause():
    run = torch.compile(lambda x: x + 1, backend="tiercel", dynamic=False)
    with tiercel.profile() as profile:
        for size in (2, 3, 40, 500):
            run(torch.ones(size))
    (cause,) = table(profile, CAUSES)
    assert (cause["times"], len(table(profile, "Events"))) == ("3", 4)
    assert re.search(
        r"recompile, 3 times, .*size mismatch.*\n(.*\n)?.*lambda x: x \+ 1.*\n.*dynamic=True", str(profile)
    )


def test_a_branch_is_blamed_on_its_own_line():
    def fn(x):
        x = x + 1
        if len(x) > 10:
            x = x * 2
        if x.sum() > 0:
            return x
        return -x

    run = torch.compile(fn, backend="tiercel", dynamic=True)
    with tiercel.profile() as profile:
        run(torch.ones(3)), run(torch.ones(30))
    causes = {cause["kind"]: cause for cause in table(profile, CAUSES)}
    assert causes["recompile"]["where"].endswith("(if len(x) > 10:)")
    assert "each side of a branch on a size" in causes["recompile"]["what to do"]
    assert causes["graph break"]["where"].endswith("(if x.sum() > 0:)")
    assert "torch.cond" in causes["graph break"]["what to do"]


def test_under_jit():
    @tiercel.jit
    def scaled(x, mode):
        if mode == "loud":
            print(end="")
        return x * 2

    with tiercel.profile() as profile:
        for mode in ("a", "a", "a", "b", "b", "loud"):
            scaled(torch.ones(3), mode)
    assert set(phases_of(profile)) == {"recording", "compiling", "kernels", "call overhead", "plain Python"}
    stop, failure = table(profile, CAUSES)
    assert (stop["kind"], stop["what"]) == ("recording stopped", "it calls print")
    assert stop["where"].endswith(f"test_profile_summary.py:{scaled.__wrapped__.__code__.co_firstlineno + 3}")
    assert (failure["kind"], failure["times"], float(failure["ms"]) > 0) == ("guard failure", "2", True)
    assert failure["where"].endswith("(scaled(torch.ones(3), mode))")


def test_a_graph_that_runs_in_pytorch_is_timed_and_is_one_cause():
    run = compiled(lambda x: x.sin().cos() + 1)
    with pytest.warns(RuntimeWarning, match="runs in PyTorch"), tiercel.profile() as profile:
        [run(torch.ones(3, device="meta")) for _ in range(3)]
    (cause,) = table(profile, CAUSES)
    assert (cause["kind"], cause["times"], cause["what"]) == ("graph in PyTorch", "3", "a tensor is on meta")
    assert phases_of(profile)["ops in PyTorch"] == total(profile, CAUSES)


def test_a_flood_of_long_messages_fits_and_the_page_keeps_it(tmp_path):
    ops = ("sin", "cos", "exp", "tanh", "abs", "neg", "relu", "sigmoid")
    body = "".join(f"    x = (x @ x).{op}()\n" for op in ops)
    f, x = loaded(tmp_path, f"def f(x):\n{body}    return x\n", tier="baseline"), torch.zeros(128, 128)
    with tiercel.profile(for_threads=64) as profile:
        f(x), f(x)
        for length in range(1, 41):
            tiercel._core.remark("f", "é" * length + " first\nsecond\r\x1b[2J\t" + "word " * 500)
    lines, kernels = lines_of(profile), len(table(profile, "Kernels"))
    shown = sum(line.startswith("  remark, ") for line in lines)
    assert (len(rows(profile, "On 64 threads")), shown >= 3, kernels) == (6, True, len(ops))
    assert re.fullmatch(rf"Left out: {kernels - 5} kernels, \d+ interpreted ops, {40 - shown} causes and .*", lines[-2])
    assert "report.html" in lines[-1]
    assert [cause["what"].count("word") for cause in table(profile, CAUSES)] == [500] * 40


@pytest.mark.parametrize(("form", "multiple"), [(4, 4), (8, 2), (torch.float64, 0.5)])
def test_a_product_is_held_against_the_peak_for_its_own_numbers(form, multiple):
    model, x = nn.Sequential(nn.Linear(256, 256)), torch.randn(256, 256)
    model, x = (tiercel.quantize(model, bits=form), x) if isinstance(form, int) else (model.to(form), x.to(form))
    tiercel.jit(model, tier="baseline")
    with torch.no_grad():
        model(x), model(x), model(x)
        with tiercel.profile() as profile:
            model(x)
    product = max(table(profile, "Kernels"), key=lambda row: float(row["GFLOP/s"]) * float(row["ms"]))
    peak, bandwidth = map(float, re.search(r"(\d+) GFLOP/s in float32, and (\d+) GB/s", str(profile)).groups())
    share = max(float(product["GFLOP/s"]) / (multiple * peak), float(product["GB/s"]) / bandwidth)
    if product["of limit"] == "-":
        assert share > 1
    else:
        assert float(product["of limit"][:-1]) == pytest.approx(100 * min(share, 1), rel=0.15, abs=1)
