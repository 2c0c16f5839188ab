"""The pages in a real browser, opened from files, on a phone and in the dark."""

import io
import json
import shutil

import pytest
from matplotlib.image import imread

from forcebench.analysis.dashboard import PAGES
from forcebench.analysis.report import write_report

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
REASON = "<img src=x onerror=alert(1)> does not currently support double backward"
# What a reader could not reach without scrolling sideways.
CUT_OFF = """() => [document.documentElement, ...document.querySelectorAll(".scroll")]
    .filter((box) => box.scrollWidth > box.clientWidth).length"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")


@pytest.fixture
def site(repository, processes, record):
    records = processes("eager", [0.9, 1, 1.2]) + processes("custom_op", [0.2, 0.25, 0.3])
    records += processes("eager", [2, 2, 2], model="upstream_mace")
    records += [record("eager", n / 2, model="pme", task="hvp", atoms=n) for n in (6, 12, 24)]
    md = {"task": "md", "model": "schnet", "metrics": {"ns_per_day": 0.25}}
    records += [record(name, seconds, **md) for name, seconds in (("eager", 4), ("tabulated", 1))]
    wrong = {"status": "wrong", "reason": "forces: relative error 1.2e+00", "model": "tensornet"}
    records.append(record(errors={"forces": 1.2, "hvp": 5.7}, tolerances={"hvp": 1e-4}, **wrong))
    records[-1]["config"]["model"]["note"] = "amd"
    records.append(record("eager", 3, config={"threads": 1}))
    records.append(record("compile_naive", status="error", reason=REASON))
    (folder := repository / ".asv/results/records").mkdir(parents=True)
    for number, one in enumerate(records):
        (folder / f"{number}.json").write_text(json.dumps(one))
    return write_report(folder.parent).parent


@pytest.fixture
def page(site):
    trouble, requests = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(offline=True, color_scheme="dark")
        for event in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert not trouble
    assert all(url.startswith(site.as_uri()) for url in requests)


def test_a_reader_s_visit(site, page):
    """One test, since starting the browser takes as long as the visit."""
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto((site / "index.html").as_uri())
    chooses_and_gets_one_answer(page)
    page.get_by_role("link", name="Simulation").first.click()
    answer = page.locator(".panel:visible").inner_text()
    assert "0.250 ns a day" in answer and 'Calculator(model, "tabulated")' in answer
    page.get_by_role("link", name="History").click()
    assert "2026-03-02" in page.locator(".commit", has_text="Use <b>loops</b>").inner_text()
    assert page.locator(".unserved").is_visible() and page.locator(".served").is_hidden()
    page.goto((site / "asv/error.html").as_uri())
    page.get_by_role("link", name="Back to the history").click()
    page.get_by_role("link", name="All results").click()
    sorts_filters_and_follows_a_failure(page)
    for name in [*PAGES, "manual/README", "manual/records"]:
        page.goto((site / f"{name}.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
        for width in (1300, 390):
            page.set_viewport_size({"width": width, "height": 844})
            assert not page.evaluate(CUT_OFF), (name, width)
        assert brightness(page) < 0.25, name
    page.goto((site / "scaling.html").as_uri())
    page.emulate_media(color_scheme="light")
    assert brightness(page) > 0.75


def brightness(page):
    return imread(io.BytesIO(page.screenshot()))[..., :3].mean()


def chooses_and_gets_one_answer(page):
    answer = page.locator(".panel:visible")
    assert "MACE over mace-torch\n8.00× (6.7 to 10)" in page.locator(".bars").inner_text()
    assert "4.00× (3.0 to 6.0) over eager" in answer.inner_text()
    line = answer.locator(".line code").first
    assert line.inner_text() == 'fast = forcebench.prepare(model, "custom_op")'
    assert line.bounding_box()["y"] < 800
    answer.get_by_text("The command for these figures").click()
    assert "strategy=custom_op,eager" in answer.inner_text()
    answer.locator("a[href*=strategies]").click()
    assert page.locator("#compile").is_visible()
    page.go_back()
    page.select_option("[name=model]", "PME")
    page.reload()
    assert page.locator("[name=task] option").all_inner_texts() == ["Hessian-vector product (hvp)"]
    assert "12,000 ms" in answer.inner_text() and "along one direction" in answer.inner_text()


def sorts_filters_and_follows_a_failure(page):
    def steps():
        return page.locator("#cells [data-name='step (ms)']:visible").all_inner_texts()

    page.fill("#filter", "md")
    assert steps() == ["4,000", "1,000"]
    page.fill("#filter", "tensorn")
    assert "The worst error, over all checks, is 5.7e+00 in hvp" in page.inner_text("#cells")
    page.fill("#filter", "PME eager")
    page.select_option("#sort", label="step (ms) ▼")
    assert steps() == ["12,000", "6,000", "3,000"]
    page.set_viewport_size({"width": 1300, "height": 800})
    page.fill("#filter", "mace")
    page.get_by_role("button", name="step (ms)").click()
    assert steps() == ["250", "1,000", "2,000", "3,000", "-"]
    failure = page.locator(".failure:visible").inner_text()
    assert REASON in failure and 'prepare(model, "compile")' in failure
    assert "custom_op passed" in failure
    page.locator(".failure:visible a").click()
    assert "no second derivative" in page.locator(":target h2").inner_text()
    page.go_back()
    page.reload()
    assert page.input_value("#filter") == "mace"
    assert steps() == ["250", "1,000", "2,000", "3,000", "-"]
