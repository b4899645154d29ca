"""Model files: their cards, and how they are installed, loaded and run."""
