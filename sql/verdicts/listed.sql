-- A URL's host and each domain above it. The host comes after any user, and before any port.
CREATE OR REPLACE MACRO host_labels(url) AS
string_split(rtrim(lower(regexp_extract(url, '^\s*[A-Za-z][A-Za-z0-9+.-]*://(?:[^/?#\\]*@)?(\[[^\]]*\]|[^/?#:\\\s]*)', 1)), '.'), '.');

CREATE OR REPLACE MACRO domains_above(labels) AS
list_transform(range(least(len(labels), 127)), lambda depth: array_to_string(labels[-1 - depth:], '.'));

-- The rows of the view `subject` that the lists name, once for each entry that does. `way` says by what.
CREATE OR REPLACE MACRO listed(subject) AS TABLE
SELECT own.*, list, 'hash' AS way, entries.hash::VARCHAR AS entry
FROM query_table(subject) AS own JOIN entries ON own.hash = entries.hash
UNION ALL
SELECT own.*, list, 'hash', entries.hash::VARCHAR
FROM query_table(subject) AS own JOIN entries ON own.unedited_hash = entries.hash
UNION ALL
SELECT own.*, list, 'key', entries.key
FROM query_table(subject) AS own JOIN entries ON own.key = entries.key
UNION ALL
SELECT own.* EXCLUDE (domain), list, 'domain', domain
FROM (
    SELECT *, unnest(domains_above(host_labels(key))) AS domain FROM query_table(subject) WHERE EXISTS (FROM domains)
) AS own
JOIN domains USING (domain);
