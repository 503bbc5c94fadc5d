-- What an export holds, document by document.
-- `ended_chats.sql`, `val_parts.sql` and `retokenised.sql` may then change it.
SET VARIABLE splits = $splits::VARCHAR[];
CREATE OR REPLACE VIEW plan_stream AS
SELECT
    split, shard, phase, NULL::VARCHAR AS value, position, token_offset, place,
    source, ordinal, piece, epoch, n_tokens, n_tokens AS planned_tokens, false AS is_ended
FROM internal.plan_files
WHERE list_contains(getvariable('splits'), split);

CREATE OR REPLACE VIEW planned_stream AS FROM plan_stream;

CREATE OR REPLACE VIEW parted_stream AS FROM planned_stream;

CREATE OR REPLACE VIEW stream AS FROM parted_stream;
