"""A unit that is off schedule reports the state of a real input device."""

from tests.support.services import run_arud

NEVER_SCHEDULE = {"sun_angle_deg": -18, "start_offset_min": 360, "end_offset_min": -360}


def test_reports_a_missing_microphone_and_names_it_once_connected(unit, pulse):
    location = {"latitude": 0, "longitude": 0}
    unit.configure(audio={"device": "latemic"}, location=location, schedule=NEVER_SCHEDULE)
    unit.start(env=pulse.start().env).wait_for_problem("microphone", 'no input called "latemic"')
    status = unit.get_status()
    assert (status["health"], status["deaf"]) == ("off schedule", "no microphone")

    unit.stop()
    pulse.set_input_names("latemic")
    unit.start(env=pulse.env)
    result = run_arud("check", "-c", unit.config, "--only", "microphone", env=pulse.env)
    assert '"latemic" at 48000 Hz is dead' in result.stdout
    status = unit.get_status()
    assert (status["microphone"], status["deaf"]) == ("latemic", "dead signal")
