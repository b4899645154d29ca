"""Steps that several installation scenarios share."""

import json

from machines import NAME

NEW, RELEASED = "/srv/shared/new", "/srv/shared/released"
PREVIOUS = "/srv/shared/previous"
APT = "sudo DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends >/dev/null"
SYSTEM_AUTHORITY = "/usr/local/share/ca-certificates/pebble.crt"
_PULSE = """\
[Service]
Environment=HOME=/run/pulse-home
ExecStart=pulseaudio -n --exit-idle-time=-1 --use-pid-file=no --disable-shm=yes --realtime=no \
  -L "module-null-sink sink_name=mic format=s16le rate=48000 channels=1 norewinds=1" \
  -L "module-native-protocol-unix socket=/run/mic.sock auth-anonymous=1"
[Install]
WantedBy=multi-user.target
"""
_PEBBLE = {
    "listenAddress": "127.0.0.1:14000",
    "managementListenAddress": "127.0.0.1:15000",
    "certificate": "/srv/pebble/tls.crt",
    "privateKey": "/srv/pebble/tls.key",
    "httpPort": 80,
    "tlsPort": 443,
    "certificateValidityPeriod": 22 * 86400,  # so each is due for renewal at once
}


def add_virtual_microphone(unit):
    """It also says that the clock is set, as timesyncd would."""
    unit.run(f"sudo apt-get update -qq; {APT} pulseaudio pulseaudio-utils libasound2-plugins")
    unit.write("etc/systemd/system/mic.service", _PULSE)
    unit.write("etc/pulse/client.conf", "default-server = unix:/run/mic.sock\nenable-shm = no\n")
    unit.write("etc/asound.conf", 'pcm.!default { type pulse; device "mic.monitor" }\n')
    unit.write("etc/tmpfiles.d/synced.conf", "f /run/systemd/timesync/synchronized\n")
    unit.run("sudo systemd-tmpfiles --create synced.conf; sudo systemctl enable -q --now mic")


def get_unit_status(unit):
    return json.loads(unit.wait_until("sudo arud status --json"))


def play_thrush_call(unit):
    unit.wait_until("sudo arud status | grep '^state *listening\\|^state .*dead'")
    unit.run("paplay -d mic /srv/shared/one-thrush.wav")


def start_pebble(hub, *others):
    """A public authority of the test's own, which these machines' systems trust."""
    hub.run(f"sudo apt-get update -qq; {APT} pebble curl openssl")
    hub.write("srv/pebble/config.json", json.dumps({"pebble": _PEBBLE}))
    hub.run(
        "cd /srv/pebble; openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost "
        "-addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt 2>/dev/null;"
        "cp tls.crt /usr/local/share/ca-certificates; systemd-run -q -E PEBBLE_VA_NOSLEEP=1 "
        "-E PEBBLE_WFE_NONCEREJECT=0 -E PEBBLE_AUTHZREUSE=0 -u pebble "
        "pebble -config $PWD/config.json",
        user="root",
    )
    root = hub.wait_until("curl -sf --cacert /srv/pebble/tls.crt https://localhost:15000/roots/0")
    for item in (hub, *others):
        item.write(SYSTEM_AUTHORITY, f"{root}\n")
        item.run("sudo update-ca-certificates >/dev/null")


def renew_certificates(hub):
    """As the timer does. The servers take a moment to reload."""
    hub.run("sudo systemctl start arud-hub-certificates; sleep 3")
    hub.run("sudo journalctl -u arud-hub-certificates -n 12 -o cat")


def get_served_certificate(hub, port):
    """The issuer and serial number of the certificate that is really served."""
    fetch = f"openssl s_client -connect {NAME}:{port} </dev/null 2>/dev/null"
    return hub.run(f"{fetch} | openssl x509 -noout -issuer -serial")


def sign_in(machine, password, options=""):
    """Gives the start of a command that fetches one of the hub's pages, over verified TLS."""
    curl = f"curl -sSf {options} -b ~/cookies -c ~/cookies"
    form = "-d name=ann --data-urlencode password@-"
    machine.run(f"{curl} {form} https://{NAME}/sign-in", text=password)
    return f"{curl} https://{NAME}"


def wait_for_calls(machine, pages, count):
    machine.wait_until(f"(($({pages}/api/detections.csv | wc -l) > {count}))")
    return machine.run(f"{pages}/api/detections.csv").splitlines()[1:]


def assert_nothing_failed(machine):
    assert machine.run("systemctl --failed --no-legend") == ""
