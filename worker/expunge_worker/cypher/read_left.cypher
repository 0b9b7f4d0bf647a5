// In: rels and nodes (elements that were just deleted). Out: the element and id of each that is there.
CALL () {
  UNWIND $rels AS element MATCH ()-[x]->() WHERE elementId(x) = element RETURN x
  UNION ALL
  UNWIND $nodes AS element MATCH (x) WHERE elementId(x) = element RETURN x
}
RETURN collect([elementId(x), toStringOrNull(x.<<id>>)])
