"""Receipts, the stream, and the offline check."""

import copy
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest

from expunge import keys
from expunge.audit import Head, Signer, Untrusted
from expunge_ops import proof
from expunge_ops.local.servers import api_server
from tests.support.command import expunge
from tests.support.service import counts, eventually


def verified(service, token):
    published = jwt.PyJWKClient(f"{service.url}/.well-known/jwks.json")
    return jwt.decode(token, published.get_signing_key_from_jwt(token), ["EdDSA"])


def test_a_stock_library_verifies_a_receipt_that_names_no_user(service, memory):
    ada = memory.name("ada")
    memory.scope(f"{ada}__chat").save()
    job = service.run("delete_edge", user_id=ada, edge_id="e2", reference=memory.tag[1:])

    claims = verified(service, service.client.receipt(job["job_id"]))

    shared = (
        "job_id",
        "kind",
        "state",
        "edge_id",
        "reference",
        "batch_id",
        "accepted_at",
        "as_of",
        "finished_at",
        "counts",
    )
    assert {name: claims[name] for name in shared} == {name: job[name] for name in shared}
    assert (claims["stores"], claims["collections"]) == (["neo4j", "qdrant"], [memory.collection])
    assert "episodes" in claims["keeps"]
    assert claims["subject"] == keys.keyed_hash(service.env["EXPUNGE_HASH_KEY"], "user", ada)
    assert ada not in json.dumps(claims)


def test_the_stream_is_paged_filtered_and_awaited(service, memory):
    ada, bob, ticket = memory.name("ada"), memory.name("bob"), memory.name("T")
    start = service.http.get("/audit/head").json()["seq"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(service.http.get, "/audit", params={"after": start, "wait": 60})
        jobs = [
            service.run("erase_user", user_id=user, reference=ref)["job_id"]
            for user, ref in [(ada, ticket), (bob, ticket), (ada, "other")]
        ]
        assert waiting.result().json()["entries"][0]["job_id"] == jobs[0]

    def page(**params):
        body = service.http.get("/audit", params=params).json()
        return [entry["job_id"] for entry in body["entries"]], int(body["next_cursor"]) - start

    assert page(after=start, limit=2) == (jobs[:2], 2)
    assert page(after=start + 3) == ([], 3)
    assert page(user_id=ada) == (jobs[::2], 3)
    assert page(reference=ticket, after=start + 1) == (jobs[1:2], 2)
    assert page(user_id=bob, reference=ticket, limit=1) == (jobs[1:2], 2)
    entries = service.entries()
    assert [entry["seq"] for entry in entries] == list(range(1, start + 4))
    assert entries[-1]["counts"] == counts()


@pytest.fixture(scope="module")
def exported(service):
    """The lines of a real export whose last six entries were each appended alone, and the published keys."""
    for _ in range(6):
        service.run("erase_user", user_id=f"{service.prefix}nobody")
    lines = [json.loads(line) for line in expunge(service.env, "audit", "export").stdout.splitlines()]
    return lines, service.client.public_keys()


def check(folder, lines, jwks, head=None):
    (folder / "audit.jsonl").write_text("".join(json.dumps(line) + "\r\n" for line in lines), "utf-8-sig")
    (folder / "jwks.json").write_text(json.dumps(jwks))
    (folder / "head.json").write_text(json.dumps(head))
    return proof.verify(folder / "audit.jsonl", folder / "jwks.json", head and folder / "head.json")


def rechained(lines, signer=None):
    """What someone can do who knows the format: number and hash the entries afresh, and sign with their own key."""
    head = Head()
    for entry in lines[:-1]:
        head = head.extend(entry["receipt"])
        entry |= head._asdict() | ({"head": signer.head(head)} if signer and "head" in entry else {})
    return [*lines[:-1], {"head": signer.head(head)} if signer else lines[-1]]


def edit_counts(lines, at):
    lines[at]["counts"]["facts"] += 1
    return lines


def edit_receipt(lines, at):
    header, payload, signature = lines[at]["receipt"].split(".")
    lines[at]["receipt"] = (
        f"{header}.{keys.encode(keys.decode(payload).replace(b'succeeded', b'rejected'))}.{signature}"
    )
    return rechained(lines)


def forge(lines, at):
    claims = jwt.decode(lines[at]["receipt"], options={"verify_signature": False})
    lines[at]["receipt"] = Signer(keys.generate()["EXPUNGE_SIGNING_KEY"]).receipt(claims)
    return rechained(lines)


TAMPERING = {
    "edited": edit_counts,
    "edited receipt": edit_receipt,
    "forged": forge,
    "removed": lambda lines, at: lines[:at] + lines[at + 1 :],
    "removed and renumbered": lambda lines, at: rechained(lines[:at] + lines[at + 1 :]),
    "reordered": lambda lines, at: [*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]],
    "reordered and renumbered": lambda lines, at: rechained([*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]]),
    "repeated": lambda lines, at: rechained([*lines[:at], dict(lines[at - 1]), *lines[at:]]),
    "garbled": lambda lines, at: [*lines[:at], "?", *lines[at + 1 :]],
    "cut under its head": lambda lines, at: [*lines[:at], lines[-1]],
    "cut with its head": lambda lines, at: lines[:at],
}


@pytest.mark.parametrize("how", TAMPERING)
def test_the_offline_check_names_the_first_bad_entry(exported, tmp_path, how):
    lines, jwks = copy.deepcopy(exported)
    at = len(lines) - 4
    with pytest.raises(Untrusted, match=rf"^Entry {at + 1}\b"):
        check(tmp_path, TAMPERING[how](lines, at), jwks)


def test_a_long_export_is_checked_in_order_to_its_last_entry(tmp_path):
    made, head, lines = keys.generate(), Head(), []
    signer, jwks = Signer(made["EXPUNGE_SIGNING_KEY"]), keys.jwks([made["EXPUNGE_PUBLIC_KEYS"]])
    for n in range(5000):
        claims = {"job_id": f"j{n}", "kind": "clear", "state": "succeeded", "counts": counts(facts=n)}
        head = head.extend(receipt := signer.receipt(claims))
        lines.append({**claims, "receipt": receipt, **head._asdict()})
    lines.append({"head": signer.head(head)})

    assert check(tmp_path, lines, jwks).startswith("OK: 5,000 entries")
    assert (tmp_path / "audit.jsonl").stat().st_size > 10 * proof.PAGE
    for at in (4999, 2500):
        with pytest.raises(Untrusted, match=f"^Entry {at + 1} is bad: the receipt is not signed"):
            check(tmp_path, lines := forge(lines, at), jwks)


def test_a_tail_cut_back_to_an_older_head_shows_only_against_a_saved_one(exported, tmp_path):
    lines, jwks = exported
    cut = [*lines[:-3], {"head": lines[-4]["head"]}]

    assert check(tmp_path, cut, jwks).startswith(f"OK: {len(lines) - 3:,} entries")
    assert check(tmp_path, lines, jwks, head=cut[-1]).startswith("OK")
    with pytest.raises(Untrusted, match=f"^Entry {len(lines) - 2} is missing"):
        check(tmp_path, cut, jwks, head=lines[-1])


def test_the_command_trusts_only_the_keys_that_it_is_given(exported, tmp_path):
    lines, jwks = exported
    check(tmp_path, lines, jwks)
    command = ["audit", "verify", tmp_path / "audit.jsonl", "--jwks", tmp_path / "jwks.json"]
    assert expunge({}, *command).returncode == 0

    (tmp_path / "jwks.json").write_text(json.dumps(keys.jwks([keys.generate()["EXPUNGE_PUBLIC_KEYS"]])))
    result = expunge({}, *command)
    assert result.returncode == 1 and "Entry 1 is bad" in result.stderr


def test_the_documented_format_is_enough_to_write_a_checker(exported):
    (*entries, last), jwks = exported
    published, chain = jwt.PyJWKSet.from_dict(jwks), "0" * 64
    for seq, entry in enumerate(entries, 1):
        chain = hashlib.sha256(f"{chain}\n{seq}\n{entry['receipt']}".encode()).hexdigest()
    key = published[jwt.get_unverified_header(last["head"])["kid"]]
    assert jwt.decode(last["head"], key, ["EdDSA"]) == {"v": 1, "seq": len(entries), "hash": chain}


def test_rotation_leaves_old_receipts_valid(own_service, memory, tmp_path):
    service = own_service()
    old = service.run("erase_user", user_id=memory.name("ada"))
    rotated = dict(line.split("=", 1) for line in expunge(service.env, "keys", "--rotate").stdout.split())
    service.workers[0].stop()
    service.api.stop()
    service.api = api_server(service.api.folder, service.api.port, service.env | rotated)
    service.api.start()
    service.new_worker(**{name.removeprefix("EXPUNGE_"): value for name, value in rotated.items()}).start()

    new = service.run("erase_user", user_id=memory.name("ada"))

    receipts = [service.client.receipt(job["job_id"]) for job in (old, new)]
    assert [verified(service, receipt)["job_id"] for receipt in receipts] == [old["job_id"], new["job_id"]]
    assert len({jwt.get_unverified_header(receipt)["kid"] for receipt in receipts}) == 2
    lines = [json.loads(line) for line in expunge(service.env, "audit", "export").stdout.splitlines()]
    assert check(tmp_path, lines, service.client.public_keys()).startswith("OK: 2 entries")


def test_a_chain_that_was_rewritten_in_redis_is_never_signed_again(own_service, memory):
    service, ada = own_service(), memory.name("ada")
    stream, head_key = f"{service.prefix}:audit", f"{service.prefix}:audit:head"
    service.run("erase_user", user_id=ada), service.run("erase_user", user_id=ada)
    entries, head = service.redis.xrange(stream), service.redis.get(head_key)
    forged = Head().extend(entries[1][1]["receipt"])
    forged_head = Signer(keys.generate()["EXPUNGE_SIGNING_KEY"]).head(forged)
    rewritten = [("1-0", {"v": 1, "receipt": entries[1][1]["receipt"], "hash": forged.hash})]

    def put(entries, head):
        with service.redis.pipeline() as change:
            change.delete(stream, head_key)
            for entry in entries:
                change.xadd(stream, entry[1], entry[0])
            if head:
                change.set(head_key, head)
            change.execute()

    jobs = []
    for n, claimed_head in enumerate([forged_head, head, None]):
        put(rewritten, claimed_head)
        jobs.append(job := service.submit("erase_user", user_id=f"{ada}{n}"))
        eventually(lambda job=job: service.redis.hget(f"{service.prefix}:job:{job['job_id']}", "result"))
        assert (service.job(job)["state"], service.job(job)["error"]["code"]) == ("running", "AUDIT_CHAIN_BROKEN")
        assert (service.redis.xlen(stream), service.redis.get(head_key)) == (1, claimed_head)

    put(entries, head)
    assert [service.ended(job)["state"] for job in jobs] == ["succeeded"] * 3
