-- Kept documents that the index has yet to hear of: those of sources whose verdicts were reused, and
-- those that this source's rounds kept, each of which is the first in all its buckets.
SELECT document FROM earlier JOIN linked USING (rank, ordinal) WHERE rank >= $indexed
UNION ALL
SELECT document FROM own_links SEMI JOIN kept USING (ordinal)
ORDER BY document;
