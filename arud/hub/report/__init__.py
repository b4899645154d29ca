"""The morning report: a summary of one night in plain language, which reveals no coordinates."""
