"""Records in; tables, figures and the results page out. Never imports torch."""
