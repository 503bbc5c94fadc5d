"""`use = "classifier"`: sample texts, fit a linear model to them, and score documents with it."""
