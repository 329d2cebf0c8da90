"""Several runs side by side: means over seeds, paired differences, tables and figures."""
