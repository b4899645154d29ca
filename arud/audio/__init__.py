"""Audio input from files and microphones, recording metadata, and signal health."""
