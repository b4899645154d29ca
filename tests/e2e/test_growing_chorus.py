"""The same birds call every night, in a chorus that grows. The Species page shows a flat rate."""

import html
import json
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from arud.cli.main import main
from arud.domain.bands import BANDS
from arud.domain.sensitivity import LEVEL_SCALE_DB
from arud.synthesis.calls import synthesize_thrush_call, synthesize_warbler_call
from arud.synthesis.distractors import synthesize_peepers
from arud.synthesis.signals import (
    RATE_HZ,
    apply_band_pass,
    db_to_amplitude,
    generate_noise,
    mix_into,
)
from tests.support.recordings import run_detect, write_audiomoth_wav
from tests.support.services import wait_until

FIRST_START = datetime(2026, 5, 10, 3, 10, tzinfo=UTC)
DURATION_S = 630  # pages give no rate for under 600 s
CALL_SPACING_S = 1.5
CHORUS_LOOP_S = 30
NOISE_DBFS = -60
# Relative to the noise. The faintest calls are not found even on the quiet night.
FAINTEST_CALL_DB = {"low": -13, "high": -6}
CHORUS_LEVELS_DB = (-100, -8, -5)
MAX_RATE_ERROR = 0.15
MAX_LAST_RAW_SHARE = 0.7


def synthesize_calls(rng):
    """Return calls that alternate in band, and whose levels are exponentially distributed."""
    track = np.zeros(DURATION_S * RATE_HZ, np.float32)
    times_s = np.arange(3, DURATION_S - 2, CALL_SPACING_S)
    synthesizers = {"low": synthesize_thrush_call, "high": synthesize_warbler_call}
    for band_index, band in enumerate(BANDS):
        band_times_s = rng.permutation(times_s[band_index :: len(BANDS)])
        quantiles = (np.arange(len(band_times_s)) + 1) / len(band_times_s)
        levels_db = FAINTEST_CALL_DB[band] - LEVEL_SCALE_DB * np.log(quantiles)
        for time_s, level_db in zip(band_times_s, levels_db, strict=True):
            call = synthesizers[band](rng).samples
            call = call * db_to_amplitude(level_db) / np.abs(call).max()
            mix_into(track, call, round((time_s + rng.uniform(-0.3, 0.3)) * RATE_HZ))
    return track


def synthesize_chorus(rng):
    """Return spring peepers in the low band and a drone of insects in the high."""
    sample_count = CHORUS_LOOP_S * RATE_HZ
    frogs = sum(synthesize_peepers(rng, sample_count) for _ in range(20))
    # A dense chorus, since the first stage alone takes a single peep for a thrush.
    frogs = sum(np.roll(frogs, shift) for shift in rng.integers(sample_count, size=40))
    insects = apply_band_pass(generate_noise(rng, sample_count), 7200, 1500)
    return np.tile(frogs / frogs.std() + 2 * insects / insects.std(), DURATION_S // CHORUS_LOOP_S)


@pytest.fixture(scope="module")
def night_paths(tmp_path_factory):
    """The path of each night's recording, by its start."""
    rng = np.random.default_rng(0)
    calls, chorus = synthesize_calls(rng), synthesize_chorus(rng)
    noise = np.tile(generate_noise(rng, CHORUS_LOOP_S * RATE_HZ), DURATION_S // CHORUS_LOOP_S)
    directory = tmp_path_factory.mktemp("card")
    paths = {}
    for night_index, chorus_db in enumerate(CHORUS_LEVELS_DB):
        samples = (calls + noise + chorus * db_to_amplitude(chorus_db)) * db_to_amplitude(
            NOISE_DBFS
        )
        start = FIRST_START + timedelta(days=night_index)
        paths[start] = write_audiomoth_wav(
            directory, start, np.rint(samples * 32_768).astype("<i2")
        )
    return paths


def read_nightly_rates(hub, band):
    """Return the rates in the chart of the Species page, and the raw counts in its table."""
    page = hub.get(f"/species?taxon={band}")
    chart = json.loads(html.unescape(re.search("data-nightly='([^']*)'", page)[1]))
    table = page.partition('id="nightly"')[2].partition("</table>")[0]
    call_counts = re.findall(r'</a>.*?</td>\s*<td class="number">(\d+)', table)
    return [rate for rate in chart["rates"] if rate is not None], list(map(int, call_counts))


def assert_flat_rates(hub):
    for band in BANDS:
        rates, call_counts = read_nightly_rates(hub, band)
        assert call_counts[-1] < MAX_LAST_RAW_SHARE * call_counts[0]
        assert rates == pytest.approx([rates[0]] * len(CHORUS_LEVELS_DB), rel=MAX_RATE_ERROR)


def test_rate_from_files_is_flat(night_paths, create_hub, tmp_path):
    results_directory = tmp_path / "results"
    assert run_detect(night_paths[FIRST_START].parent, "-o", results_directory) == 0
    database_option = ("--database", str(tmp_path / "hub.db"))
    assert main(["hub", "import", str(results_directory), "--site", "Marsh", *database_option]) == 0

    hub = create_hub(*database_option).start()
    hub.read_printed_settings()
    assert_flat_rates(hub)


def test_rate_from_unit_is_flat(night_paths, create_hub, mosquitto, unit):
    mosquitto.start()
    hub = create_hub("--broker", mosquitto.url).start()
    hub.read_printed_settings()
    unit.configure(mqtt={"url": mosquitto.url}, schedule="always")
    for start, path in night_paths.items():
        assert unit.replay(path, start=start.isoformat()).returncode == 0

    def count_recorded_nights():
        rows = hub.get_rows("/api/counts.csv?source=replay&taxon=low")
        return sum(float(row["listened_s"]) > DURATION_S - 1 for row in rows)

    wait_until(lambda: count_recorded_nights() == len(night_paths))
    assert_flat_rates(hub)
