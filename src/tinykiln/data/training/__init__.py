"""Prepared data on its way to and from a training script."""
