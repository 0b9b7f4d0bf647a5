// For a slice that is not its job's last. In: nodes (elements of neighbours), lost (elements of relationships), and
// what the job covers: groups with cutoffs, or what `named_rel` takes.
// Out: the neighbours that a later slice of a clear removes, and those that lose another fact or mention later.
CALL () {
  UNWIND $nodes AS element
  MATCH (n) WHERE elementId(n) = element
  WITH n WHERE [n.<<group>>] IN [name IN $groups | [name]] AND <<our_node>>
  <<cut_nodes>>
  RETURN collect(elementId(n)) AS removed
}
CALL (removed) {
  UNWIND [element IN $nodes WHERE NOT element IN removed] AS element
  MATCH (near) WHERE elementId(near) = element
  WITH near WHERE EXISTS {
    MATCH (near)-[r:<<fact>>|<<mentions>>]-() WHERE NOT elementId(r) IN $lost AND <<named_rel>>
  } OR EXISTS {
    MATCH (near)-[r:<<fact>>|<<mentions>>]-()
    WHERE NOT elementId(r) IN $lost AND [r.<<group>>] IN [name IN $groups | [name]] AND <<our_rel>>
    <<cut_rels>>
    RETURN r
  } OR EXISTS {
    MATCH (near)-[link:<<fact>>|<<mentions>>]-(n)
    WHERE NOT elementId(link) IN $lost AND [n.<<group>>] IN [name IN $groups | [name]] AND <<our_node>>
    <<cut_nodes>>
    RETURN n
  }
  RETURN collect(elementId(near)) AS touched
}
RETURN [removed, touched]
