"""Files on disk: atomic writes, locks, the lake's own files, and the output folders that mixlake owns."""
