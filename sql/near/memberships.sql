-- Each linked document's bucket in each band where it has one.
SELECT document, band, bucket FROM membership JOIN linked USING (rank, ordinal)
