"""Label switching: which states can trade labels, and one labelling for all draws."""
