"""The review of calls: their clips, reviewers' verdicts, and what is derived from the verdicts."""
