"""Counts calls and usable time, in one way for every page, export and report.

`records` reads a site's hours and calls, `classification` decides which are usable, and
`summaries` adds them up by night or by hour. `summary_store` stores each night's summary,
`invalidation` marks it stale, and `queries` returns stored or recomputed summaries.
"""
