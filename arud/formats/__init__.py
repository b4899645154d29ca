"""File formats: annotation and detection tables, GUANO, user input, and the results directory."""
