"""Export: the plan as the files that a trainer reads."""
