# The hub's settings: `arud hub -c hub.yaml`. Every key is optional.
# Relative paths start from this file's folder.

# An SQLite file, or PostgreSQL, which several collectors can share.
database: /var/lib/arud-hub/hub.db
# database: postgresql://arud-hub@/arud

# Leave this out for a broker inside the hub, on this machine only.
# It takes the same keys as a unit's, but for batching, the cap and Home Assistant.
mqtt:
  url: mqtt://127.0.0.1:1883
  username: hub
  password_file: broker-password

# What `arud hub add-unit` puts in a new unit's file. deploy/install-hub.sh fills this in.
# units:
#   broker_url: mqtts://hub.example.org   # how units reach the broker; by default, as the hub does
#   authority_file: authority.pem         # units trust it beside the public authorities
#   logins_file: /var/lib/arud-hub/broker-logins   # without it, you make and revoke logins yourself

# A name that differs for each collector. By default, the host's name and the port.
# collector: first

web:
  host: 127.0.0.1         # any other address needs a password, or a person (`arud hub user add`)
  port: 8080
  # password_file: web-password       # 12 characters or more; any user name will do
  # read_token_file: read-token       # for scripts: it reads everything and changes nothing
  session_days: 14        # then people must sign in again
  # proxies: [10.0.0.2]   # addresses or networks whose X-Forwarded-For is believed; by default, this machine

# Which minutes rates use; see docs/counts.md.
counts:
  sun_below_deg: -12          # 90 uses the day too

# More names than arud's own; see docs/taxa.md.
# taxonomy:
#   ebird_file: eBird_Taxonomy_v2026.csv   # then reviewers can give any bird
#   language: nl          # species' names in one of BirdNET's languages

alerts:
  after_s: 120            # how long a unit must be deaf or offline
  heavy_calls_per_hour: 300   # at one unit, over the last 10 minutes

# Who is told what, through Apprise; see docs/notifications.md. Try it with `arud hub notify`.
notifications:
  # to:
  #   - name: team
  #     url_file: team-address      # holds, say, mailtos://USER:PASSWORD@mail.example.org?to=team@example.org
  #   - name: lights out
  #     url: ntfys://ntfy.example.org/lights-out
  #     send: [heavy]               # of report, trouble, watch and heavy; by default, all
  # hub_url: https://hub.example.org    # for the links in messages
  # watch: [Bicknell's Thrush, Upland Sandpiper]
  gather_s: 60                # news waits this long for more like it
  apart_s: 900                # at least, between two messages on one topic
  heavy_percentile: 90        # of the site's own nights
  heavy_least_per_hour: 20    # fewer calls are never heavy migration
