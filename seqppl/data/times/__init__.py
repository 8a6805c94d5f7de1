"""Reading times, and finding their regular spacing."""
