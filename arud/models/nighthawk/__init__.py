"""Converts Nighthawk (Van Doren and others, CC BY-NC 4.0) to an int8 model when it is installed."""
