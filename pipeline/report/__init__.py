"""What people read: the terminal's tables, the charts and the page."""
