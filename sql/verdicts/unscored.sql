-- The rows that passed the gates with no score to hold against min_score.
SELECT count(*) FROM staged WHERE gate IS NULL AND score IS NULL AND ordinal <= getvariable('last_ordinal');
