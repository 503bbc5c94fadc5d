"""What mixlake keeps on the Hub, or saves from it."""
