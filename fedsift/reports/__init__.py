"""From run folders to a page, tables and figures. Nothing here imports torch."""
