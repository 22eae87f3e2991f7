"""From a NumPyro model to draws, their diagnostics, and the comparison of samplers."""
