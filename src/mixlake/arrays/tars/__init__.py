"""`index-tars`: where each member of many TAR archives lies, with its targets and a validation set."""
