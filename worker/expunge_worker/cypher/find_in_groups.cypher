// In: groups, cutoffs (by group), limit, skip (for each of the three). Out: the groups' facts, nodes and other
// relationships. Episodes come last, because a cut-off reads them to decide on the rest.
CALL () {
  CALL () { <<facts_by_group>> }
  WITH r WHERE <<our_rel>>
  <<cut_rels>>
  WITH r SKIP $skip.facts LIMIT $limit
  RETURN collect(<<rel>>) AS facts
}
CALL () {
  CALL () { <<nodes_by_group>> }
  WITH n WHERE <<our_node>>
  <<cut_nodes>>
  WITH n SKIP $skip.nodes LIMIT $limit
  RETURN collect(<<node>>) AS nodes
}
CALL () {
  CALL () { <<links_by_group>> }
  WITH r WHERE <<our_rel>>
  <<cut_rels>>
  WITH r SKIP $skip.links LIMIT $limit
  RETURN collect(<<rel>>) AS links
}
RETURN [facts, nodes, links]
