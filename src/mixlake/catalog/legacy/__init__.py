"""The formats of earlier releases. They become records of today's model here, and nothing else knows of them."""
