"""An owner tunes a unit in a real browser, on a phone's screen."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.hub_harness import HubHarness, SimulatedUnit
from tests.support.users import ACCOUNT_PASSWORD

SCREEN_WIDTH = 375


@pytest.fixture
def offline_fleet(tmp_path):
    """A harness on the database that `create_hub` serves, with two offline units."""
    harness = HubHarness(str(tmp_path / "arud-hub.db"))
    units = [SimulatedUnit("marsh-01"), SimulatedUnit("ridge-02")]
    harness.ingest(*(unit.build_status(online=False) for unit in units))
    yield harness
    harness.engine.dispose()


@pytest.fixture
def phone_page(offline_fleet, create_hub):
    hub = create_hub().start()
    hub.read_printed_settings()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        viewport = {"width": SCREEN_WIDTH, "height": 700}
        yield browser.new_page(base_url=hub.address, viewport=viewport)
        browser.close()


def submit_form(page, button_name, **values):
    """Fill in inputs by name, click a button, and assert that the next page fits the screen."""
    for name, value in values.items():
        page.locator(f"input[name={name}]").fill(value)
    with page.expect_navigation():
        page.get_by_role("button", name=button_name).first.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= SCREEN_WIDTH


def read_form_values(page):
    selectors = ("select[name=unit]", "select[name=key]", "input[name=value]")
    return [page.locator(selector).input_value() for selector in selectors]


def test_form_keeps_its_values_through_submissions_and_polling(phone_page, offline_fleet):
    page = phone_page
    page.goto("/people")
    submit_form(page, "Add", name="Ann", password=ACCOUNT_PASSWORD, again=ACCOUNT_PASSWORD)
    submit_form(page, "Sign in", name="ann", password=ACCOUNT_PASSWORD)

    page.goto("/tune?unit=ridge-02&key=mqtt.batch_s")
    for button_name, value, expected_text in (
        ("Send", "6o", "expected seconds"),
        ("Send", "60", "Wait before sending: 60 s"),
        ("Undo", "60", "Wait before sending: as in its file"),
        ("Cancel", "60", "Cancelled what was waiting for ridge-02"),
    ):
        submit_form(page, button_name, value=value)
        expect(page.locator("main")).to_contain_text(expected_text)
        assert read_form_values(page) == ["ridge-02", "mqtt.batch_s", value]

    page.locator("input[name=value]").fill("half typed")
    offline_fleet.ingest(SimulatedUnit().build_status(tuned={"detector.threshold": "0.85"}))
    expect(page.locator("#units")).to_contain_text("Threshold: 0.85 (tuned)", timeout=30_000)
    assert read_form_values(page) == ["ridge-02", "mqtt.batch_s", "half typed"]

    page.goto("/account")
    submit_form(page, "Sign out")
    page.goto("/tune")
    expect(page.locator("h1")).to_have_text("Sign in")
