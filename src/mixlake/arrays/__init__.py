"""Training data that is not plain text: nested records as arrays, and indexes of TAR archives."""
