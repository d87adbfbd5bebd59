"""A function for each part. Runs that several parts need are made once, when first asked for."""
