"""Where tasks run, and with how many cores and how much memory."""
