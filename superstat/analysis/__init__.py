"""From data to answers: families, fits, their ranking and checks, and risk."""
