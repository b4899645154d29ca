"""Evaluation of detections and their taxa. It does not import TensorFlow."""
