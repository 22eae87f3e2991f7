"""Checking values, finding how they were recorded, and summarising them. NumPy only."""
