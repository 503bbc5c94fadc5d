"""Files on other machines: the Hub, web servers and object stores, read by ranges."""
