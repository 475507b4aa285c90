"""Makes settings of a config file and flags."""
