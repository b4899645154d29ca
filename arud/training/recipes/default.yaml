# A detector from nothing. The first stage trains on one station, and is what gets calibrated and
# scored; the second carries on with all three.
name: default
scenes: {hours: 70}
steps: 36000
all_station_steps: 8000
# Most thrush calls in training are synthetic, so the low band is trusted a little less.
low_band_shift: -1
threshold: 0.35
