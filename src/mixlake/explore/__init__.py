"""The explorer: a web server that shows a lake, and changes nothing in it."""
