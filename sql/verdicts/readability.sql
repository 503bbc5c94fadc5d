-- For each source: its rows, those with text, and those that could not be read.
SELECT source, count(*), count(*) FILTER (n_chars > 0), count(*) FILTER (reason = 'unreadable')
FROM internal.verdicts
GROUP BY source;
