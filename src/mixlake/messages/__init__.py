"""How mixlake speaks to its user: progress, warnings, and counts and sizes in words."""
