-- With the kept set known, each other contender gets the first reason that fits it.
CREATE OR REPLACE TABLE beaten AS FROM contender ANTI JOIN kept USING (ordinal);

INSERT INTO hash_holder SELECT getvariable('rank'), getvariable('source'), ordinal, hash FROM kept;
INSERT INTO key_holder SELECT getvariable('rank'), getvariable('source'), ordinal, key FROM kept;

-- A holder that comes after the row was not yet kept when the row was read.
INSERT INTO outcome
SELECT beaten.ordinal, 'exact_dup', NULL, holder.source, holder.ordinal
FROM beaten JOIN hash_holder AS holder USING (hash)
WHERE holder.rank < getvariable('rank') OR holder.ordinal < beaten.ordinal;

CREATE OR REPLACE TABLE beaten AS FROM beaten ANTI JOIN outcome USING (ordinal);

INSERT INTO outcome
SELECT beaten.ordinal, 'key_dup', NULL, holder.source, holder.ordinal
FROM beaten JOIN key_holder AS holder USING (key)
WHERE holder.rank < getvariable('rank') OR holder.ordinal < beaten.ordinal;

INSERT INTO outcome
SELECT resolved.ordinal, 'near_dup', printf('similarity %.3f', floor(similarity * 1000) / 1000), source, linked.ordinal
FROM linked JOIN resolved ON linked.document = resolved.twin;
