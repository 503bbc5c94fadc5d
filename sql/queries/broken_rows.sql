-- Which rows could not be read, and where are they?
SELECT source, file, "row", reason, detail
FROM dropped
WHERE reason IN ('unreadable', 'too_large', 'no_text')
ORDER BY source, ordinal;
