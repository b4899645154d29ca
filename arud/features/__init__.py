"""Feature extraction, shared by the detector, the second stage and the tagger."""
