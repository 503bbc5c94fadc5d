"""The lake on disk: its catalog, its tables, and the views over them."""
