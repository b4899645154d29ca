# A unit's settings. Every key is optional; the values shown are the defaults or examples.
# After editing: `arud check`, then `systemctl reload arud`. Keys marked (restart) need
# `systemctl restart arud` instead. Relative paths start from this file's folder.

# The name in topics and file names: letters, digits, _ . and -. (restart)
# By default it is made from the board's serial number, so cloned cards differ.
# In a container, it is made from the file `identity` in state_dir.
# unit: marsh-01

# Decimal degrees; west and south are negative. A move of over 200 m starts a new site. (restart)
# location: {latitude: 42.48, longitude: -76.45}

# What people call the place. It is sent beside the position. (restart)
# site: Montezuma Marsh

# The journal, clips and archive go here. (restart)
state_dir: /var/lib/arud

# night (the default with a location): from civil dusk to civil dawn.
# always (the default without one).
# schedule: night
# schedule: {sun_angle_deg: -12, start_offset_min: 30, end_offset_min: -30}
# schedule: {start: 20:00, end: 06:00, zone: America/New_York}

clock:
  # With synced, the clock is believed once NTP or GPS has set it.
  # Use always on a board with a battery-backed clock. (restart)
  trust: synced

audio: # (restart)
  # Any part of a name from `arud devices`. By default, the only sound card.
  # device: USB Audio
  channel: 1
  # rate_hz: 48000        # by default, 48000 or the next rate that the card offers
  # gain_percent: 80      # these two are set again whenever the card is opened
  # auto_gain: false

detector:
  model: default          # or paper, or a .tflite file with its card beside it (restart)
  # threshold: 0.9        # least confidence of a call; by default 0.35, or the second stage's
  # low_threshold: 0.8    # for calls under 5 kHz (thrushes) only
  # high_threshold: 0.5   # for calls over 5 kHz (warblers and sparrows) only
  # ignore_hz: [[2600, 3200]]   # peaks measured within these ranges are not counted

# Judges and names each candidate, once `arud detect --install` has installed it. "auto" is
# Nighthawk at a location in North America, and BirdNET at any other. (restart)
second_stage:
  model: auto             # or birdnet, none, or a .tflite file with its card beside it
  anywhere: false         # true uses Nighthawk whatever the location

# Names the caller. The shipped names are for eastern North America, so a unit whose location
# is elsewhere, or not set, gives only the band. (restart)
taxa:
  model: taxa             # or none, or a .tflite file with its card beside it
  anywhere: false         # true gives names whatever the location

# Tags each minute (rain, wind, insects and so on), and screens clips for speech. (restart)
tagger:
  model: yamnet           # from `arud tag --install`; or none, or a .tflite file
  every_s: 5              # it listens to one second in this many

# Two seconds of audio around each call.
clips:
  keep: auto              # small FLAC files, if a tagger can screen them; true for WAV; or false
  # A clip with speech in it, or within 2 s of it, is not kept; with no tagger, none is.
  screen_speech: true     # false keeps every clip, voices included
  quota_mb: 16000         # beyond this, the oldest clips of common taxa are deleted first

# Everything that is heard, as FLAC. It is not screened, so it holds any voices.
# It never leaves the unit.
archive:
  keep: false
  quota_mb: 20000

# What a hub may do, beyond asking for messages again.
remote:
  tune: false             # change thresholds, ignored ranges, schedule, clips.keep and batching
  clips_mb_per_day: 0     # send rarities, the best clips and a sample; one is about 0.035 MB

# Leave this out to keep everything on the unit. (restart, but for batch_s and monthly_cap_mb)
# mqtt:
#   url: mqtts://hub.example.org    # port 8883; mqtt:// is port 1883, without TLS
#   protocol: "5"                   # or "3.1.1"
#   username: marsh-01
#   password_file: /etc/arud/password   # or password: ...
#   allow_cleartext_password: false     # true lets a password go over mqtt:// off this machine
#   ca_file: /etc/arud/ca.pem       # by default, the system's certificate authorities
#   authority:                      # PEM text, trusted as well; `arud hub add-unit` fills it in
#   cert_file: /etc/arud/unit.pem   # a client certificate and its key
#   key_file: /etc/arud/unit.key
#   client_id: marsh-01             # only if the broker insists on one, as AWS IoT may
#   keepalive_s: 120
#   batch_s: 0                      # 60 suits a metered link; 0 sends each call at once
#   monthly_cap_mb: 100             # near it, only digests are sent
#   home_assistant: false           # announce the unit through Home Assistant's discovery
