"""Batch analysis of audio files: everything that `arud detect` does around the pipeline."""
