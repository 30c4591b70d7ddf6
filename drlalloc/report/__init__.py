"""Statistics, figures, claims and HTML, from result tables alone."""
