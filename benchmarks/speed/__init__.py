"""The whole pipeline's cost, beside what a user would otherwise run."""
