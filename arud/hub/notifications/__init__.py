"""Sends notifications through Apprise: unit outages, watched taxa, heavy migration and reports."""
