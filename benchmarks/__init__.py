"""Each benchmark runs beside its baseline, and reports differences and ratios."""
