"""Estimates the detection probability of each minute. No module here uses the database.

`levels` turns digests into arrays, and `segments` reduces one recorder's night to a few numbers.
`states` finds changes of gain and microphone failures in the segments of all nights, with
`steps` and `lasting_steps`. `reference` finds the good conditions, and `probabilities` compares
each minute with those, through the distribution in `margins`.
"""
