// For a slice that is not its job's last. In: nodes (elements of neighbours), lost (elements of relationships), and
// what the job covers: groups with cutoffs, or targets (elements) and episode (an id).
// Out: the neighbours that a later slice removes, and those that it touches again.
CALL () {
  UNWIND $nodes AS element
  MATCH (n) WHERE elementId(n) = element
  WITH n WHERE n.<<group>> IN $groups AND <<our_node>>
  <<cut_nodes>>
  RETURN collect(elementId(n)) AS removed
}
CALL () {
  UNWIND $nodes AS element
  MATCH (n) WHERE elementId(n) = element
  WITH n WHERE (NOT n.<<group>> IN $groups OR n.<<group>> IS NULL) AND EXISTS {
    MATCH (n)-[r:<<fact>>|<<mentions>>|<<has_episode>>]-(other)
    WHERE NOT elementId(r) IN $lost AND (elementId(other) IN $targets OR r.<<episodes>> = [$episode]
      OR r.<<group>> IN $groups OR other.<<group>> IN $groups)
  }
  RETURN collect(elementId(n)) AS touched
}
RETURN [removed, touched]
