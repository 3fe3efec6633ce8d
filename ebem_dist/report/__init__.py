"""Pictures, pages and exports of a stored result."""
