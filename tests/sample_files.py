"""A small table, for the tests of the file reader to save in many ways."""

import numpy as np

WAITS = (np.arange(1, 41) * 1.37 % 9).round(2)


def lines(style, values=WAITS):
    return "".join(style.format(i=i, x=x) + "\n" for i, x in enumerate(values))


CLEAN = "id,wait\n" + lines("{i},{x}")
