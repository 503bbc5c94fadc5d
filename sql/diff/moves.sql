-- The changed rows, counted by source and by what became of them.
CREATE TEMP TABLE changed AS FROM internal.pairs WHERE fate_differs OR text_differs;

SELECT
    source,
    reason_before,
    reason_after,
    CASE
        WHEN reason_before <> reason_after THEN CASE 'kept' WHEN reason_after THEN 'gained' WHEN reason_before THEN 'lost' ELSE 'other reason' END
        WHEN text_differs THEN 'other text'
        WHEN times_after > times_before THEN 'trains more'
        ELSE 'trains less'
    END AS change,
    count(*) AS documents,
    coalesce(sum(CASE WHEN reason_after = 'kept' THEN tokens_after ELSE coalesce(tokens_before, tokens_after) END), 0)::BIGINT AS tokens
FROM changed
GROUP BY ALL
ORDER BY source, change, documents DESC, reason_before, reason_after;
