"""A page on which people check a run's items, and the import of what they decide."""
