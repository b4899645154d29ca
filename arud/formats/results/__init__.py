"""The results directory that `arud detect -o` writes and the hub imports."""
