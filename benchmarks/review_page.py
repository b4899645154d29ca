"""Times the Review page in a browser, from asking for it until all 60 of its pictures are drawn.

The site has a season of nights of 3,000 calls each: review_page.py [NIGHTS]. Nothing is cached.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import common  # noqa: F401
import numpy as np
from playwright.sync_api import sync_playwright

from arud.domain.time import DAY_S, HOUR_S
from arud.hub.config import CountSettings
from arud.hub.counts.summary_store import recompute_stale_nights
from tests.support.hub_harness import DARK_S, HubHarness, SimulatedUnit
from tests.support.review_data import build_busy_night
from tests.support.services import HubProcess

NIGHTS = int(sys.argv[1]) if sys.argv[1:] else 30
WAIT_FOR_IMAGES_JS = """async () => {
  const pictures = [...document.querySelectorAll(".clip img")];
  for (const picture of pictures) picture.loading = "eager";
  await Promise.all(pictures.map((picture) => picture.decode()));
  return [pictures.length, performance.now()];
}"""


def read_process_cpu_s(process):
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / 100


def read_browser_cpu_s(session):
    return sum(
        process["cpuTime"] for process in session.send("SystemInfo.getProcessInfo")["processInfo"]
    )


with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    harness, unit = HubHarness(f"{name}/arud-hub.db"), SimulatedUnit(site="Marsh")
    for nights_ago in range(NIGHTS):
        harness.ingest(
            *build_busy_night(
                unit, DARK_S - 2 * HOUR_S - nights_ago * DAY_S, 1 if nights_ago else 60
            )
        )
    list(recompute_stale_nights(harness.engine, CountSettings()))
    hub = HubProcess(Path(name)).start()
    try:
        hub.read_printed_settings()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        session = browser.new_browser_cdp_session()
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(f"{hub.address}/review/verdicts")  # as if coming from another of the hub's pages
        for path in ("/review", "/review?taxon=SWTH"):
            trials = []
            for _ in range(5):
                page.context.new_cdp_session(page).send("Network.clearBrowserCache")
                start_s = np.array([read_process_cpu_s(hub.process), read_browser_cpu_s(session)])
                page.goto(hub.address + path, wait_until="domcontentloaded")
                count, elapsed_ms = page.evaluate(WAIT_FOR_IMAGES_JS)
                used_s = [read_process_cpu_s(hub.process), read_browser_cpu_s(session)] - start_s
                trials.append((elapsed_ms, *1000 * used_s))
            elapsed_ms, hub_ms, browser_ms = np.median(trials, axis=0)
            print(f"{path}: {count} clips in {elapsed_ms:.0f} ms; CPU of the hub", end=" ")
            print(f"{hub_ms:.0f} ms, and of the browser {browser_ms:.0f} ms", flush=True)
    finally:
        hub.kill()
