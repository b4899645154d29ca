"""`arud demo`, which the README gives as the first command."""

import re
import subprocess
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, build_opener

from tests.support.services import ARUD_COMMAND


def test_demo_prints_calls_and_serves_pages():
    command = [*ARUD_COMMAND, "demo", "--serve", "120"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            output = ""
            while "token=" not in output:
                line = process.stdout.readline()
                assert line, output
                output += line
            token_url = re.search(r"http://\S+token=\S+", output)[0]
            opener = build_opener(HTTPCookieProcessor(CookieJar()))
            tonight_page = opener.open(token_url).read().decode()
            fleet_page = opener.open(token_url.partition("?")[0] + "fleet").read().decode()
        finally:
            process.terminate()

    assert process.returncode == 0
    assert re.search(r"arud/v1/marsh-01/detections .* Hz, confidence", output)
    assert re.search(r"arud/v1/marsh-01/digest +hour .* in 30 s listened", output)
    assert "Demo Lakeshore" in tonight_page
    for unit in ("marsh-01", "marsh-02", "lake-03", "farm-04"):
        assert unit in fleet_page
