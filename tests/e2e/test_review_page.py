"""Reviews a night of 3,000 calls in a real browser, by keyboard and by touch."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.hub_harness import HubHarness
from tests.support.review_data import COMMON_CALL_COUNTS, RARE_TAXON, build_busy_night
from tests.support.services import wait_until

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 680}, "has_touch": True, "is_mobile": True}
NOTE_WITH_MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def night_database(tmp_path_factory):
    harness = HubHarness(str(tmp_path_factory.mktemp("night") / "hub.db"))
    harness.ingest(*build_busy_night())
    harness.engine.dispose()
    return harness.database


@pytest.fixture
def hub(create_hub, night_database, tmp_path):
    shutil.copy(night_database, tmp_path / "arud-hub.db")
    hub = create_hub().start()
    hub.read_printed_settings()
    return hub


@pytest.fixture
def open_review_page(browser, hub):
    """A function that opens the page for a device. Any script error or dialog fails the test."""
    unexpected_events = []
    pages = []

    def open_review_page(device):
        page = browser.new_page(base_url=hub.address, **device)
        pages.append(page)
        for event_name in ("dialog", "pageerror"):
            page.on(event_name, lambda event: unexpected_events.append(str(event)))
        page.goto("/review")
        first_card = page.locator(".clip").first
        expect(first_card).to_contain_text("Dickcissel")
        spectrogram = first_card.locator(".plot-area").bounding_box()
        action_bar = page.locator(".actions").bounding_box()
        spectrogram_bottom = spectrogram["y"] + spectrogram["height"]
        assert spectrogram_bottom < action_bar["y"] < device["viewport"]["height"]
        assert_no_horizontal_scroll(page, device)
        return page

    expect.set_options(timeout=30_000)
    yield open_review_page
    for page in pages:
        page.close()
    assert unexpected_events == []


def assert_no_horizontal_scroll(page, device):
    assert page.evaluate("document.documentElement.scrollWidth") == device["viewport"]["width"]


def expect_statuses(page, *statuses):
    """Wait until the first cards have `statuses`, and no request is pending."""
    for index, status in enumerate(statuses):
        expect(page.locator(".clip").nth(index)).to_have_attribute("data-status", status)
    expect(page.locator(".clip[aria-busy]")).to_have_count(0)


def get_changed_counts(hub):
    """Return calls, confirmed, rejected and unsure for each taxon that verdicts have affected."""
    changed_counts = {}
    for row in hub.get_rows("/api/counts.csv"):
        counts = tuple(int(row[name]) for name in ("calls", "confirmed", "rejected", "unsure"))
        if counts != (COMMON_CALL_COUNTS.get(row["taxon"], 1), 0, 0, 0):
            changed_counts[row["taxon"]] = counts
    return changed_counts


def get_undone_verdicts(hub):
    return [row["verdict"] for row in hub.get_rows("/api/verdicts.csv") if row["undone"]]


def test_keyboard_review_updates_counts(open_review_page, hub):
    page = open_review_page(DESKTOP)
    cards = page.locator(".clip")
    keyboard = page.keyboard
    keyboard.type("ybnb")  # confirm, undo, reject and undo, without waiting for responses
    wait_until(lambda: get_undone_verdicts(hub) == [RARE_TAXON, "noise"])
    expect_statuses(page, "unchecked", "unchecked")

    cards.first.locator(".play").click()
    expect(cards.first).to_have_attribute("data-playback-rate", "1")
    keyboard.press("l")
    expect(cards.first).to_have_attribute("data-playback-rate", "0.25")
    keyboard.type(f"t{NOTE_WITH_MARKUP}\ny")
    keyboard.type("n1urgrey ch")
    expect(page.get_by_role("option", selected=True).last).to_contain_text("Gray-cheeked")
    keyboard.type("eeked thr\n")
    expect_statuses(page, "confirmed", "rejected", "renamed", "unsure", "renamed")
    expect(cards.first).to_contain_text(NOTE_WITH_MARKUP)

    keyboard.type("nay")  # of the six Veeries, reject one and confirm the rest
    expect(page.locator("#progress")).to_have_text("11 of 60 checked")
    keyboard.press("Shift+A")
    keyboard.type("n]")  # a mistake, which is undone from the next page
    page.wait_for_url(re.compile("start="))
    keyboard.press("z")
    expect(page.locator("#status-message")).to_contain_text("Undone: 49 calls")
    page.go_back()
    expect(page.locator("#progress")).to_have_text("11 of 60 checked")

    keyboard.press("ArrowDown")
    keyboard.press("ArrowUp")
    keyboard.press("Shift+ArrowRight")
    expect(page.locator("#progress")).to_have_text("2 selected")
    keyboard.press("Escape")
    expect(page.locator("#progress")).to_have_text("11 of 60 checked")

    expected_counts = {
        RARE_TAXON: (1, 1, 0, 0),
        "BOBO": (1, 0, 1, 1),
        "NOPA": (1, 1, 0, 0),
        "GCTH": (91, 1, 0, 0),
        "VEER": (13, 5, 1, 0),
    }
    assert get_changed_counts(hub) == expected_counts
    hub.kill()
    keyboard.press("y")
    expect(page.locator("#status-message")).to_contain_text("Not saved: the hub cannot be reached")
    hub.start().read_printed_settings()
    assert get_changed_counts(hub) == expected_counts


def test_touch_review_updates_counts(open_review_page, hub):
    page = open_review_page(PHONE)
    cards = page.locator(".clip")

    def tap_action(name):
        page.locator(".actions").get_by_role("button", name=name).tap()

    cards.first.locator(".play").tap()
    expect(cards.first).to_have_attribute("data-playback-rate", "1")
    tap_action("Confirm")
    for index in (1, 3):
        cards.nth(index).locator("label").tap()
    tap_action("Rename")
    page.locator("#rename-dialog input").fill("savan")
    page.locator("#taxon-options").get_by_text("Savannah Sparrow").tap()
    tap_action("Reject")
    expect_statuses(page, "confirmed", "renamed", "unchecked", "renamed", "rejected")
    tap_action("Undo")
    expect_statuses(page, "confirmed", "renamed", "unchecked", "renamed", "unchecked")
    renamed_counts = {"BOBO": (2, 0, 0, 0), "SAVS": (152, 2, 0, 0)}
    assert get_changed_counts(hub) == {RARE_TAXON: (1, 1, 0, 0), **renamed_counts}

    with page.expect_navigation():
        page.get_by_label("Taxon").select_option("VEER")
    cards.last.get_by_text("Ask for it").tap()
    expect(cards.last).to_contain_text("asked for")

    for tab_name in ("Precision", "Disputes", "Verdicts"):
        with page.expect_navigation():
            page.get_by_role("link", name=tab_name).tap()
        assert_no_horizontal_scroll(page, PHONE)
    page.get_by_role("button", name="Undo").last.tap()
    expect(page.locator(".undone")).to_have_count(2)
    assert get_changed_counts(hub) == renamed_counts


def test_rename_box_finds_former_names_and_codes(open_review_page):
    page = open_review_page(DESKTOP)
    codes_by_text = {
        "redwing": "Turdus_iliacus",
        "soth": "Turdus_philomelos",
        "whimbrel": "WHIM",
        "blackcrowned nightheron": "BCNH",
    }
    for index, (text, code) in enumerate(codes_by_text.items()):
        page.keyboard.type(f"r{text}\n")
        expect(page.locator(".clip").nth(index)).to_have_attribute("data-taxon", code)
