"""Soundscape tagging (rain, insects, speech and so on), and speech screening for clips."""
