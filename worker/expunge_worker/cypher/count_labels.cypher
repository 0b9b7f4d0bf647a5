// Out: the labels and types in use, and by how much all nodes outnumber the counted labels. It takes constant time.
CALL () { MATCH (n) RETURN count(n) AS size UNION ALL <<minus_each_label>> }
WITH sum(size) AS gap
RETURN [COLLECT { CALL db.labels() YIELD label RETURN label },
  COLLECT { CALL db.relationshipTypes() YIELD relationshipType RETURN relationshipType }, gap]
