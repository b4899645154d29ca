"""The pages of counts and of the fleet, in a browser with the width of a phone."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from arud.domain.time import HOUR_S
from arud.hub.database import open_database
from arud.hub.ingest.intake import Intake
from tests.support.hub_harness import DARK_S, SimulatedUnit

PAGE_PATHS = (
    "/",
    "/night",
    "/season",
    "/species",
    "/species?taxon=AMRE",
    "/fleet",
    "/fleet/marsh-01",
    "/review",
    "/tune",
    "/exports",
)
VIEWPORT = {"width": 375, "height": 700}
SCRIPT_TEXT = "<script>alert(1)</script>"
CHART_EXPRESSION = "Chart.getChart(document.querySelector('canvas'))"
REFRESH_INTERVAL_MS = 15_000


@pytest.fixture
def engine(tmp_path):
    """The hub's database, with one night at a site whose name is `SCRIPT_TEXT`."""
    engine = open_database(str(tmp_path / "arud-hub.db"))
    unit = SimulatedUnit(site=SCRIPT_TEXT)
    shower_tags = [["rain", "wind"]] * 15 + [["wind"]] * 15 + [[]] * 30
    messages = [
        unit.build_detections(DARK_S, [0.9] * 6),
        unit.build_digest(DARK_S, [0.9] * 6, tags=shower_tags),
        unit.build_digest(DARK_S + HOUR_S, tags=[["rain"]] * 60),
        unit.build_digest(DARK_S + 3 * HOUR_S, [0.9], 1800, settings="new"),
        *(unit.build_clip(index) for index in range(3)),
        unit.build_status(problems={"config": SCRIPT_TEXT}),
    ]
    Intake(engine).store_batch(messages)
    yield engine
    engine.dispose()


@pytest.fixture
def page(engine, create_hub):
    hub = create_hub().start()
    hub.read_printed_settings()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(base_url=hub.address, viewport=VIEWPORT)
        browser.close()


def read_hour_table_row(page, row_name):
    """Return the cells of a row of the Night page's table, by local hour."""
    hours = page.locator(".hours thead th:not(.total)").all_inner_texts()
    row = page.locator(".hours tr", has=page.get_by_role("rowheader", name=row_name))
    return dict(zip(hours, row.locator("td:not(.total)").all_inner_texts(), strict=True))


def test_pages_fit_phone_stay_on_one_host_and_escape_text(page):
    browser_messages, hosts = [], set()
    for event in ("console", "dialog", "pageerror"):
        page.on(event, lambda message: browser_messages.append(str(message)))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    for path in PAGE_PATHS:
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT["width"], path
    assert browser_messages == []
    assert len(hosts - {""}) == 1

    page.goto("/fleet")
    expect(page.locator(".units")).to_contain_text(SCRIPT_TEXT)
    page.get_by_role("link", name="marsh-01").click()
    page.get_by_role("link", name=SCRIPT_TEXT).click()
    expect(page.locator("h1")).to_have_text("Night of 20 September 2026")
    expect(page.locator(".top p")).to_have_text(SCRIPT_TEXT)


def test_season_chart_links_to_night_and_its_calls(page):
    page.goto("/season")
    expect(page.locator("h1")).to_have_text("Autumn 2026")
    bar_center = page.evaluate(f"{CHART_EXPRESSION}.getDatasetMeta(0).data.at(-1).getCenterPoint()")
    page.locator("canvas").click(position=bar_center)
    expect(page.locator("h1")).to_have_text("Night of 20 September 2026")

    expected_rows = {
        "American Redstart": ["", "3", "0", "", "0"],
        "Calls an hour": ["\N{EN DASH}", "6", "0", "\N{EN DASH}", "2"],
        "Usable minutes": ["", "60", "60", "", "30"],
        "Minutes of rain": ["", "15", "60", "", ""],
    }
    for row_name, expected_cells in expected_rows.items():
        cells = read_hour_table_row(page, row_name)
        assert [cells[hour] for hour in ("22", "23", "00", "01", "02")] == expected_cells, row_name
    expect(page.locator(".sites")).to_contain_text("model or settings changed")

    page.locator(".hours td:not(.total) a").first.click()
    expect(page.locator(".clip")).to_have_count(3)

    page.goto("/night")
    page.get_by_label("rain").check()
    expect(page.locator(".sites")).to_contain_text("1 call in 75 minutes")
    expect(page.locator(".left-out")).to_contain_text("tagged, 75 minutes")
    page.get_by_role("link", name="The night after").click()
    expect(page.get_by_label("rain")).to_be_checked()


def test_live_page_refreshes_and_reports_failure(page, engine):
    page.clock.install()
    page.goto("/fleet")
    status = SimulatedUnit("ridge-02", latitude=43).build_status(deaf="no microphone")
    Intake(engine).store_batch([status])
    page.clock.run_for(REFRESH_INTERVAL_MS)
    expect(page.locator(".units li").first).to_contain_text("no microphone since")
    assert page.evaluate(f"{CHART_EXPRESSION}.data.datasets[0].data.length") == 2

    page.route("**/fleet", lambda request: request.abort())
    page.clock.run_for(REFRESH_INTERVAL_MS)
    expect(page.get_by_role("alert")).to_contain_text("The hub is not answering")
