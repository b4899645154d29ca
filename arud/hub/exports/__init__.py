"""The tables that users download: their columns, their rows, and their file formats."""
