"""What the commands and the page show, grouped by the question that it answers."""
