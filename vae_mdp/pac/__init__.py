"""Guarantees about a frozen controller, from fresh episodes. Free of TensorFlow."""
