"""What people read of a ranking: exports, explanations and the HTML report."""
