"""Which settings a reload can change, and when a file becomes the last good copy."""

import pytest

from arud.config import validate_config
from arud.errors import ArudError
from arud.unit.config.reload import ConfigFile, check_reloadable
from arud.unit.config.settings import Config
from tests.support.fake_unit import run_stub_unit

BROKER = {"url": "mqtt://localhost"}


def build_config(**settings):
    return validate_config(Config, {"unit": "marsh-01"} | settings, "test")


def test_allows_changing_batching_and_clips():
    new_config = build_config(mqtt=BROKER | {"batch_s": 9}, clips={"keep": "on"})
    check_reloadable(build_config(mqtt=BROKER), new_config)


def test_rejects_changing_audio_and_broker():
    new_config = build_config(mqtt={"url": "mqtt://localhost:1"}, audio={"channel": 2})
    with pytest.raises(ArudError, match=r"audio, mqtt\.url: changing this needs a restart"):
        check_reloadable(build_config(mqtt=BROKER), new_config)


def test_rejected_reload_is_not_saved_as_last_good(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    (tmp_path / "arud.yaml").write_text("detector: {model: defualt}")
    config_file = ConfigFile(tmp_path / "arud.yaml")
    events = {0: lambda source: source.daemon.request_reload(config_file)}
    source = run_stub_unit(tmp_path, 3, events)
    config_file.save_as_last_good()
    assert "needs a restart" in source.daemon.reporter.state.problems["config"]
    assert not (tmp_path / "last-good.yaml").exists()
