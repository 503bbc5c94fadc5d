-- What each edit changed. `share` is what it took out or replaced, of the source's text before the edits.
WITH edited AS (
    SELECT rank, source, edits::JSON::MAP(VARCHAR, BIGINT) AS counts, edited_chars::JSON::MAP(VARCHAR, BIGINT) AS chars
    FROM internal.stage_files
    JOIN internal.loop_verdicts_files USING (source, ordinal)
    WHERE edits IS NOT NULL
),
named AS (
    SELECT *, unnest(map_keys(counts)) AS edit FROM edited
),
summed AS (
    SELECT rank, source, edit, count(*) AS documents, sum(counts[edit])::BIGINT AS changes, sum(chars[edit]) AS chars
    FROM named
    GROUP BY ALL
),
remaining AS (
    SELECT source, sum(n_chars) AS chars FROM internal.loop_verdicts_files GROUP BY source
)
SELECT
    source, edit, documents, changes,
    coalesce(summed.chars / nullif(remaining.chars + sum(summed.chars) OVER (PARTITION BY source), 0), 0) AS share
FROM summed
JOIN remaining USING (source)
ORDER BY rank, summed.chars DESC, edit;
