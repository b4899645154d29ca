"""Recipients' settings, and `arud hub notify`. No output may contain a URL's secret."""

import pytest
import yaml

from arud.cli.main import main
from arud.errors import ArudError
from arud.hub.config import load_hub_config
from arud.hub.notifications.channels import Channel
from tests.support.receivers import SECRET


def run_notify(tmp_path, recipients, *arguments):
    config_path = tmp_path / "hub.yaml"
    config_path.write_text(yaml.safe_dump({"notifications": {"to": recipients}}))
    return main(["hub", "notify", *arguments, "-c", str(config_path)])


@pytest.mark.slow
def test_notify_sends_to_every_recipient(tmp_path, webhook, mailbox, capsys):
    (tmp_path / "address").write_text(f"\ufeff{mailbox.start().url}\r\n")
    assert run_notify(tmp_path, [{"name": "Team", "url_file": "address"}, webhook.url]) == 0
    for receiver in (mailbox, webhook):
        assert [message.title for message in receiver.messages] == ["A test from arud"]
    output = "".join(capsys.readouterr())
    assert "Team (E-Mail): sent" in output
    assert SECRET not in output


@pytest.mark.slow
def test_notify_reports_refusal_for_named_recipient(tmp_path, webhook, mailbox, capsys):
    webhook.status = 403
    assert run_notify(tmp_path, [mailbox.url, webhook.url], "Address 2") == 1
    output = "".join(capsys.readouterr())
    assert "HTTP status 403" in output
    assert "address 1" not in output
    assert SECRET not in output


@pytest.mark.parametrize(
    ("section", "expected_message"),
    [
        (f"to: nonsense://{SECRET}", "expected one Apprise address"),
        (f"to: [{SECRET}]", "expected one Apprise address"),
        (f"to: [{{'json://127.0.0.1/{SECRET}': x}}]", "expected addresses in quotes"),
        (f"to: [{{url_file: 'json://127.0.0.1/{SECRET}'}}]", "url_file cannot be read"),
        (f"to: [{{name: 'json://127.0.0.1/{SECRET}'}}]", "expected a short name"),
        ("to: [{name: team}]", "expected a url"),
        ("to: [{url: x, send: gossip}]", "'report', 'trouble', 'watch' or 'heavy'"),
        ("watch: [Ovenbrd]", "did you mean Ovenbird"),
        (f"hub_url: 'https://me:{SECRET}@example.org'", "with no password"),
    ],
)
def test_invalid_settings_are_explained_without_secrets(tmp_path, section, expected_message):
    (tmp_path / "hub.yaml").write_text(f"notifications:\n  {section}\n")
    with pytest.raises(ArudError, match=expected_message) as error:
        for recipient in load_hub_config(tmp_path / "hub.yaml", {}).notifications.to:
            Channel(recipient)
    assert SECRET not in str(error.value)
