// In: nodes (elements), cutoffs (by element, for nodes that stay), skip, limit. Out: their relationships.
UNWIND $nodes AS element
MATCH (n) WHERE elementId(n) = element
MATCH (n)-[r]-()
WHERE $cutoffs[element] IS NULL OR NOT coalesce(r.<<created_at>> > $cutoffs[element], false)
WITH DISTINCT r SKIP $skip LIMIT $limit
RETURN collect(<<rel>>)
