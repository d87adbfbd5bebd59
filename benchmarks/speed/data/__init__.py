"""Generated pages with the statistics of real ones. A page is a function of its number."""
