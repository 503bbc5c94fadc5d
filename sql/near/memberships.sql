SELECT document, band, bucket FROM membership JOIN linked USING (rank, ordinal)
