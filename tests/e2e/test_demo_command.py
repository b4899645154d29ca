"""`arud demo`, from its printed messages to the hub that it serves."""

import json
import re
import subprocess
from itertools import takewhile
from urllib.request import urlopen

from tests.support.services import ARUD_COMMAND, wait_until


def get_unit_states(hub_url):
    with urlopen(f"{hub_url}api/units") as response:
        return [unit["state"] for unit in json.load(response)]


def test_demo_prints_messages_and_serves_populated_hub():
    command = [*ARUD_COMMAND, "demo", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            message_lines = list(takewhile(str.strip, demo.stdout))
            hub_url = re.search(r"http://\S+", demo.stdout.readline())[0]
            expected_states = ["deaf", "short of disk", "listening"]
            wait_until(lambda: get_unit_states(hub_url)[:3] == expected_states, 10)
        finally:
            demo.terminate()
    messages = [json.loads(line.split(None, 1)[1]) for line in message_lines]
    detection_count = sum(len(message.get("detections", [])) for message in messages)
    digest_call_count = sum(message["calls"] for message in messages if "hour" in message)
    assert 20 < digest_call_count <= detection_count
    assert demo.returncode == 0
