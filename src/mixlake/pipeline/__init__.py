"""The steps in order. A step takes tables and gives a table; only the code here records them and commits."""
