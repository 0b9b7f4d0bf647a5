"""The host's handler behind a "delete all memories" button."""

import httpx


def delete_all_memories(expunge_url: str, user_token: str, click_id: str) -> str:
    """Returns what to tell the user. With the same `click_id`, a double click or a reload is the same job."""
    headers = {"Authorization": f"Bearer {user_token}", "Idempotency-Key": click_id}
    with httpx.Client(base_url=expunge_url, headers=headers, timeout=30) as http:
        accepted = http.post("/jobs", json={"kind": "erase_user"}).raise_for_status()
        job = http.get(accepted.headers["Location"], params={"wait": 10}).raise_for_status().json()
    if job["state"] == "succeeded":
        return f"Deleted {sum(job['counts'][name] for name in ('facts', 'entities', 'episodes'))} memories."
    if job["state"] in ("queued", "running"):
        return "Still deleting. You can close this page."
    return f"Not everything could be deleted. Quote {job['job_id']} to support."
