"""The page `report.html`: one file, with no script and nothing to fetch."""
