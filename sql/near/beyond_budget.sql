-- The linked documents that were kept, but lie beyond their source's budget.
SELECT document FROM own_links SEMI JOIN kept USING (ordinal) WHERE ordinal > getvariable('last_ordinal') ORDER BY document;
