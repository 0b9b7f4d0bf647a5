// In: groups, id (of an episode), limit. Out: the facts of those groups that this episode alone states.
// They are read again under their locks, in case the host is adding a second episode.
CALL () { <<facts_by_group>> }
WITH r WHERE $id IN r.<<episodes>> AND all(source IN r.<<episodes>> WHERE source = $id)
WITH r LIMIT $limit
<<lock_r>>
WITH r WHERE all(source IN r.<<episodes>> WHERE source = $id)
RETURN collect(<<rel>>)
