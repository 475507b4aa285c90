"""Makes a search's choices the same on every processor.

numpy's kernels differ in their last bits. Those would break ties between options, and one other choice
changes every later prompt. So whatever is compared or stored is first rounded to so many decimals.
"""

DECIMALS = 9
