"""Bundled profiles, chosen by name with `--config`."""
