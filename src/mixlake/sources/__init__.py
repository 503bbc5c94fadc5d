"""Input files: finding them, and reading their rows.

finding   locate → listing, with walking (globs), naming (which names are data) and table_folders; or remote/
reading   reading → one reader for each format (*_files, web_pages), or archives, which hands it each member.
          Readers take bytes from streams, tell a file by signatures, and give `Rows`
splitting splitting → row_ranges, which workers read on their own; remote/prefetch starts their downloads
"""
