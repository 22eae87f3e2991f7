"""Plots, and results on disk."""
