"""Training data that is not plain text: nested records as arrays, indexes of TAR archives, and their audit."""
