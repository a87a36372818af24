"""Files to hand to others: figure bundles, reports and archives of runs."""
