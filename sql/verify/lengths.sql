-- Where the documents of one file end, for the formats that do not record it.
SELECT n_tokens FROM planned WHERE split = $split AND shard = $shard ORDER BY position;
