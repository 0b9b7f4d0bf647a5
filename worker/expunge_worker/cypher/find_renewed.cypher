// In: cutoffs (by element). Out: the elements of those nodes that have a newer fact or mention.
UNWIND keys($cutoffs) AS element
MATCH (n) WHERE elementId(n) = element
  AND EXISTS { MATCH (n)-[r:<<fact>>|<<mentions>>]-() WHERE r.<<created_at>> > $cutoffs[element] }
RETURN collect(element)
