"""The commands that work with the Hugging Face Hub: `push`, `pull`, `publish` and `cache`."""
