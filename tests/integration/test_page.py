"""report --html, in a real browser."""

import json
import re
import shutil

import pytest
from support import HOSTILE, MIB, python, with_tensors

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-sandbox"])


@pytest.fixture
def show(sim, browser):
    """Opens the report of some traces. Any error, dialog or request for another file fails the test."""
    page, troubles = browser.new_page(viewport={"width": 1200, "height": 1400}), []
    for kind in ("pageerror", "dialog"):
        page.on(kind, lambda trouble: troubles.append(trouble))
    page.on("console", lambda message: message.type != "error" or troubles.append(message))
    page.on("request", lambda request: request.url.endswith("page.html") or troubles.append(request.url))

    def opened(*traces):
        sim.cli("report", *traces, "--html", "page.html")
        page.goto((sim.folder / "page.html").as_uri())
        return page

    yield opened
    page.close()
    assert troubles == []


def pixels(page, canvas, colour):
    """The least y and the count of the pixels of that colour."""
    return page.evaluate(
        """([id, colour]) => {
            const canvas = document.getElementById(id);
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const found = [];
            for (let at = 0; at < data.length; at += 4)
                if (data[at + 3] > 200 && colour.every((value, i) => Math.abs(data[at + i] - value) < 8))
                    found.push(Math.floor(at / 4 / canvas.width));
            return [found[0] ?? null, found.length];
        }""",
        [canvas, colour],
    )


LIVE, REFUSED, FREE = [0x25, 0x63, 0xC9], [0xD1, 0x24, 0x2F], [0xE2, 0xE6, 0xEC]


def test_a_spike_and_a_refusal_survive_and_the_chart_zooms(sim, show):
    with open(sim.folder / "t.csv", "w") as log:
        print("Thread,Time,Action,Pointer,Size,Stream", file=log)
        for step in range(100_000):
            time, size = f"00:00:{step // 10000:02}.{step % 10000:04}00", 900 * MIB if step == 71_234 else MIB
            print(f"1,{time},allocate,0x1000,{size},0\n1,{time},free,0x1000,{size},0", file=log)
            if step == 90_001:
                print(f"1,{time},allocate failure,(nil),1,0", file=log)
    page = show("t.csv")
    whole = page.inner_text("#range")
    assert "at most 900.00 MiB live" in whole
    assert pixels(page, "chart", LIVE)[0] <= 13 and pixels(page, "chart", REFUSED)[1] > 200

    box = page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 500, box["y"] + 100)
    page.mouse.up()
    assert re.fullmatch(r"1\.\d+ s to 3\.\d+ s; at most 1.00 MiB live", page.inner_text("#range"))
    assert pixels(page, "chart", REFUSED)[1] == 0
    page.dblclick("#chart")
    assert page.inner_text("#range") == whole


JOB = python(f"""
    def a(): return [driver.cuMemAlloc_v2(byref(c_uint64()), MIB) for _ in range(3)]
    def b(): driver.cuMemAlloc_v2(byref(c_uint64()), 5 * MIB)
    start(0), b()
    api.growpool_push_scope({HOSTILE.encode()!r})
    a(), start(1), b()
""")


def test_the_holders_the_map_and_hostile_text(sim, show):
    flags = {"trace_file": "<b>t", "trace_stacks": "python", "auto_growth_chunk_size_in_mb": 32}
    sim.run(JOB, flags, {"SIMGPU_DEVICES": 2})
    page = show("<b>t")

    def column(number):
        return page.locator(f"#holders td:nth-child({number})").all_text_contents()

    assert (column(1), column(6)) == (["5.00 MiB", "3.00 MiB"], ["(no scope)", HOSTILE])
    page.get_by_role("button", name="blocks").click()
    assert column(3) == ["3", "1"]
    page.get_by_role("button", name="blocks").click()
    assert column(3) == ["1", "3"]

    frame = page.locator("#flame button", has_text="(b)")
    full = page.locator("#flame").bounding_box()["width"]
    assert frame.bounding_box()["width"] == pytest.approx(full * 5 / 8, abs=2)
    frame.click()
    assert frame.bounding_box()["width"] == pytest.approx(full, abs=2)

    assert pixels(page, "map", FREE)[1] == pytest.approx(full * 8 * 15 * 24 / 32, rel=0.02)
    page.hover("#map", position={"x": full - 5, "y": 135})
    assert page.inner_text("#tip").startswith("5.00 MiB at 0x")
    page.select_option("#panels", index=1)
    assert column(1) == ["5.00 MiB"] and "<b>t, device 1" in page.inner_text("#panels")


def test_a_trace_with_no_allocation(sim, show):
    assert show(sim.write_records("t", [{"format": "growpool-trace", "version": 1}])).is_visible("#empty")


def test_the_page_stays_small_however_much_is_live(sim, show):
    with open(sim.folder / "t", "w") as trace:
        print(json.dumps({"format": "growpool-trace", "version": 1}), file=trace)
        for n in range(1, 60_001):
            stack = [[f"{'<' * 150}{n % 9000}.py", depth, "f"] for depth in range(12 if n <= 9000 else 0)]
            if stack:
                print(json.dumps({"seq": 0, "op": "stack", "id": n, "python": stack}), file=trace)
            block = {
                "addr": hex(n << 41),
                "size": (1 << 36) + n,
                "stack": 1 + n % 9000,
                "scope": f"scope {n}",
            }
            print(json.dumps({"seq": n, "op": "alloc", "time_ns": n * 10**10} | block), file=trace)
    page = show("t")
    assert (sim.folder / "page.html").stat().st_size < 5e6
    blocks = page.locator("#holders td:nth-child(3)").all_text_contents()
    assert sum(map(int, blocks)) == 60_000


def test_with_thousands_of_ranks_the_page_stays_small_and_has_those_that_matter(sim, show):
    (sim.folder / "ranks").mkdir()
    for rank in range(2000):
        header = {"format": "growpool-trace", "version": 1, "rank": rank, "cache": "<" * 200}
        events = [
            {"seq": n, "op": "alloc", "addr": hex(n << 41), "size": (1 << 36) + rank * 7 % 2000}
            for n in range(1, 20)
        ]
        if rank == 1:
            events.append({"seq": 20, "op": "alloc_failed", "size": 1 << 50})
        sim.write_records(f"ranks/{'<' * 150}{rank}.jsonl", [header, *events])
    page = show("ranks")
    assert (sim.folder / "page.html").stat().st_size < 5e6
    assert "Of 2000 devices, this page has 128" in page.text_content("#left-out")
    panels = json.loads(page.text_content("#data"))["panels"]
    assert {panel["peak_requested"] // 19 - (1 << 36) for panel in panels} == {7, *range(2000 - 127, 2000)}


def test_the_page_has_the_tensors_over_time_and_as_the_holders(sim, show):
    job = with_tensors("""
        start(); alloc(4 * MIB); at = alloc(60 * MIB)
        tensor(at, 12 * MIB), tensor(at, -12 * MIB)
    """)
    sim.run(job, {"trace_file": "t", "track_tensors": 1})
    page = show("t")
    assert "peak tensors\n12.00 MiB" in page.inner_text("#figures")
    assert page.inner_text("#holders tbody tr").startswith("12.00 MiB\t75.0%")
    assert pixels(page, "chart", [0x1A, 0x9C, 0x5B])[0] == pytest.approx(240 - 228 * 12 / 64, abs=3)


def package(*functions):
    return [[f"/env/site-packages/torch/{name}.py", 1, name] for name in functions]


MAIN, FORWARD = [["/me/train.py", 9, "main"]], [["/me/model.py", 5, "forward"]]


def trace_of(sim, stacks, allocations, modules=()):
    """A stack is its native frames and Python's. An allocation is its stack's number, from 1, and size."""
    trace = [{"op": "module", "id": n, "path": path} for n, path in enumerate(modules, 1)]
    trace += [
        {"op": "stack", "id": n, "native": native, "python": frames}
        for n, (native, frames) in enumerate(stacks, 1)
    ]
    trace += [
        {"op": "alloc", "addr": hex(n << 32), "size": size, "stack": stack}
        for n, (stack, size) in enumerate(allocations, 1)
    ]
    numbered = [each | {"seq": n, "time_ns": n} for n, each in enumerate(trace, 1)]
    return sim.write_records("t", [{"format": "growpool-trace", "version": 1}, *numbered])


def boxes(page):
    return page.locator("#flame button").all_text_contents()


def test_runs_of_framework_frames_are_folded_and_open(sim, show):
    stacks = [
        ([], package("linear") + FORWARD + package("call", "module") + MAIN),
        ([], package("conv") + FORWARD + package("hook", "module") + MAIN),
    ]
    page = show(trace_of(sim, stacks, [(1, 3 * MIB), (2, MIB)]))
    main, forward, layers = "train.py:9 (main)", "model.py:5 (forward)", "▸ linear.py, conv.py"
    folded = ["all", main, "▸ module.py, call.py, hook.py", forward, layers]
    assert boxes(page) == folded

    page.locator("#flame button", has_text=forward).click()
    page.hover("#flame .fold")
    assert page.inner_text("#tip").startswith(
        "3 framework frames; click to open\n4.00 MiB, 100.0%\nmodule.py:1"
    )
    page.click("#flame .fold")
    outer, call, hook = [f"{name}.py:1 ({name})" for name in ("module", "call", "hook")]
    assert boxes(page) == ["all", main, outer, call, forward, "▸ linear.py", hook, forward, "▸ conv.py"]
    page.check("#unfold")
    assert boxes(page)[3:] == [call, forward, "linear.py:1 (linear)", hook, forward, "conv.py:1 (conv)"]
    page.uncheck("#unfold")
    assert boxes(page) == folded


def test_native_frames_are_folded_but_for_the_users_and_the_site(sim, show):
    modules = ["/none/libc10.so", "/none/app", "/none/libc.so.6", "/none/site-packages/x/libops.so"]
    allocator, start = [1, "0x1", "_ZN3c105allocEv"], [3, "0x3"]
    stacks = [
        ([allocator, [2, "0x2", "main"], start], []),
        ([allocator, [4, "0x4", "op"], [4, "0x5"], start], []),
    ]
    page = show(trace_of(sim, stacks, [(1, 3 * MIB), (2, MIB)], modules))
    assert boxes(page) == ["all", "▸ libc, libops", "main (app)", "▸ libc10", "op (libops)", "▸ libc10"]


def test_the_whole_stack_of_a_site_that_is_too_small_to_draw(sim, show):
    stacks = [([], MAIN), ([], package("hook", "trainer") + FORWARD + MAIN)]
    page = show(trace_of(sim, stacks, [(1, 100 * MIB)] + [(2, 4)] * 200))
    assert boxes(page) == ["all", "train.py:9 (main)"]
    growing, *held = page.locator("#sites summary").all_text_contents()
    assert re.fullmatch(r"model.py:5 \(forward\) 6\d\d B more after the warm-up", growing)
    assert held == ["train.py:9 (main) 100.00 MiB at the peak", "model.py:5 (forward) 800 B at the peak"]
    for site in page.locator("#sites details", has_text="model.py").all():
        site.locator("summary").click()
        site.locator("ol").wait_for()
        assert site.locator("li").all_text_contents() == [
            "train.py:9 (main)",
            "model.py:5 (forward)",
            "trainer.py:1 (trainer)",
            "hook.py:1 (hook)",
        ]
        assert site.locator("li.framework").count() == 2


def test_what_has_spilled_is_listed_and_a_long_lived_block_is_marked(sim, show):
    job = python("start(); alloc(72 * MIB); time.sleep(0.1); free(alloc(MIB))")
    sim.run_checked(job, {"gpu_memory_limit_mb": 64, "spill_mb": 64, "idle_timeout_ms": 50})
    page = show(*sim.traces())
    assert "peak spilled 9.00 MiB" in " ".join(page.inner_text("#figures").split())
    assert re.fullmatch(r"9.00 MiB\s+2\s+[\d.]+ s\s.*\slong-lived\s*", page.inner_text("#spill-sites"))
