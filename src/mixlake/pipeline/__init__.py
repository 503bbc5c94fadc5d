"""The steps in order, and the loop that reads on until every budget is met after all drops."""
