"""Tables: CSV, TSV and xlsx files, and their columns as features."""
