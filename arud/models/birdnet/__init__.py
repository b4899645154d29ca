"""BirdNET 2.4: its installation, its labels and its range model."""
