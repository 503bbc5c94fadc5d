"""Find the files that a recipe's entry stands for, on a disk, at URLs or on the Hub."""
