"""Pages, plots and tables, from plain data."""
