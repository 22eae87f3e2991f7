"""Local laws, mixing laws, their type-B marginals, and the q-laws."""

from superstat.laws import local, mixing

__all__ = ["local", "mixing"]
