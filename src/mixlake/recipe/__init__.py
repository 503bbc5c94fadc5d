"""The recipe: what to build, validated once, at the edge."""
