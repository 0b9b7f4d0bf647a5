// In: ids; owners (for each id, the owners who ask for it). Their names only narrow the search: the caller decides.
// Out: facts, each with its time of creation.
CALL () { <<facts_by_id>> }
WITH r WHERE any(owner IN $owners[r.<<id>>] WHERE r.<<group>> CONTAINS owner)
RETURN collect([<<rel>>, CASE WHEN $dated THEN r.<<created_at>> END])
