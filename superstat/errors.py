"""Exceptions and warnings."""


class InputError(ValueError):
    """Input that superstat cannot use. The message says what, where, and what to do."""


class ModelError(InputError):
    """A NumPyro model, or its data, that cannot be sampled."""


class ConvergenceWarning(UserWarning):
    """A run whose draws cannot be trusted."""
