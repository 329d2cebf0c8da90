"""Loading what `data.source` names."""
