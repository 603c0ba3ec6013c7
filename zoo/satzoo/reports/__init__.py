"""HTML reports, text tables and figures."""
