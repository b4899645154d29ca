# The shipped detectors: `default`, but on from earlier weights, which takes half the time.
name: default
first_weights: default-held-out
scenes: {hours: 48, seed: 2}
steps: 17000
all_station_steps: 3500
learning_rate: 0.002
low_band_shift: -1
threshold: 0.35
