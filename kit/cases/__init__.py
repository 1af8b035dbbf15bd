"""Which images there are: from a table if there is one, and from their headers if not."""
