"""First recipes: the demo's, and one drafted from a user's inputs."""
