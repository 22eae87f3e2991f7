"""Fits of values that each have their own β: families, their likelihood, ranking and risk."""
