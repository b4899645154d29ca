"""The streaming detector. It depends only on sample indices, never on a clock or a network.

`candidates` runs the first stage and yields a `Candidate` for each peak. `classification` turns
each candidate into a `Call`, with the second stage and the taxon classifier where available.
`detector` connects them to the front end.
"""
