"""An id in a request passes only if it is this tenant's."""

from collections.abc import Iterable, Sequence

from billing.book import Reason, Refused
from billing.models import OwnedId
from billing.models.ownership import MAX_ID_LENGTH
from billing.text import clean
from providers.usage import Ref


def check_owned(tenant_id: int, upstream: str, refs: Sequence[Ref], *, exempt: bool) -> dict[Ref, OwnedId]:
    """The tenant's records of these ids. The exempt tenant may also use ids that nobody owns."""
    found = OwnedId.objects.filter(
        upstream=upstream, provider_id__in={clean(r.id, MAX_ID_LENGTH) for r in refs}
    )
    owners = {(owned.kind, owned.provider_id): owned for owned in found}
    mine = {}
    for ref in refs:
        owned = owners.get((ref.kind, clean(ref.id, MAX_ID_LENGTH)))
        if owned and owned.tenant_id == tenant_id:
            mine[ref] = owned
        elif owned or not exempt:
            # The same answer whether it is another tenant's or nobody's.
            raise Refused(
                Reason.NOT_FOUND,
                f"There is no {ref.kind} {clean(ref.id)}. Use an id that this tenant made here.",
            )
    return mine


def passed_tokens(records: Iterable[OwnedId]) -> int:
    """The input that these ids stand for. Those from one request overlap, so only the largest counts."""
    sizes: dict[str, int] = {}
    for record in records:
        sizes[record.req_id] = max(record.input_tokens, sizes.get(record.req_id, 0))
    return sum(sizes.values())


def visible(tenant_id: int, upstream: str, kind: str, ids: Sequence[str], *, exempt: bool) -> dict[str, str]:
    """Those of the ids that the tenant may see, each with the request that made it, if any did."""
    stored = {id: clean(id, MAX_ID_LENGTH) for id in ids}
    found = OwnedId.objects.filter(upstream=upstream, kind=kind, provider_id__in=stored.values())
    owners = {
        id: (owner, req_id) for id, owner, req_id in found.values_list("provider_id", "tenant", "req_id")
    }
    nobody = tenant_id if exempt else None, ""
    made = {id: owners.get(stored[id], nobody) for id in ids}
    return {id: req_id for id, (owner, req_id) in made.items() if owner == tenant_id}
