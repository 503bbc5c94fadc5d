"""The one reading layer: files of every format, as batches of rows."""
