"""The page in a real browser, opened from a file."""

import json
import shutil

import pytest

from forcebench.analysis.report import write_report

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
REASON = "<img src=x onerror=alert(1)> zero forces"


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_advises_explains_sorts_and_filters(tmp_path, processes, record, width):
    records = processes("eager", [0.9, 1, 1.2]) + processes("custom_op", [0.2, 0.25, 0.3])
    records += processes("eager", [12, 12, 12], model="pme", task="train")
    records.append(record("compile", status="wrong", reason=REASON))
    (folder := tmp_path / "a sub-path/records").mkdir(parents=True)
    for number, one in enumerate(records):
        (folder / f"{number}.json").write_text(json.dumps(one))
    address, trouble, requests = write_report(folder.parent).as_uri(), [], []

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        for event in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)

        first, second = page.locator(".card").all()[:2]
        assert "custom_op\n4.00× (3.0 to 6.0) over eager" in first.inner_text()
        assert first.bounding_box()["y"] < 400
        assert second.inner_text() == "train: not measured"
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        assert not page.locator("#grid details p").is_visible()
        page.locator("#grid summary").click()
        assert REASON in page.locator("#grid details p").inner_text()
        assert (
            "forcebench run model=mace strategy=compile" in page.locator("#grid code").inner_text()
        )

        def column(name):
            place = page.locator("#cells th").all_inner_texts().index(name) + 1
            return page.locator(f"#cells tbody tr:visible td:nth-child({place})").all_inner_texts()

        for expected in (["250", "1,000", "12,000", "-"], ["12,000", "1,000", "250", "-"]):
            page.get_by_role("button", name="step (ms)").click()
            assert column("step (ms)") == expected
        page.fill("#filter", "MACE eager")
        assert column("step (ms)") == ["1,000"]
    assert not trouble
    assert all(url.startswith(address.removesuffix("index.html")) for url in requests)
