// In: nodes (elements), lost (elements of relationships), protected (labels), and what `named_rel` takes.
// Out: the unprotected entities among them that the whole job leaves with no fact and no mention, each with whether
// `lost` is enough for that.
UNWIND $nodes AS element
MATCH (n) WHERE elementId(n) = element
WITH n WHERE <<is_entity>> AND <<our_node>> AND none(label IN labels(n) WHERE label IN $protected)
  AND NOT EXISTS { MATCH (n)-[r:<<fact>>|<<mentions>>]-() WHERE NOT <<named_rel>> }
RETURN collect([<<node>>, NOT EXISTS { MATCH (n)-[r:<<fact>>|<<mentions>>]-() WHERE NOT elementId(r) IN $lost }])
