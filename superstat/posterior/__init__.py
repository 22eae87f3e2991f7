"""The posterior of a few parameters: its mode, its draws, and their correction for dependence."""
