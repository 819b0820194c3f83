"""The made-up company's support policy and manual, generated so that they have a realistic length."""

from itertools import product

_PLANS = ("Seed", "Sprout", "Grove", "Forest")
_REGIONS = ("north", "south", "east", "west", "central", "coastal")
_FAULTS = ("a full disk", "an expired certificate", "a slow database", "a failed deploy")

POLICY = "You are the help desk of a hosting company. Answer briefly, and follow these rules.\n" + "\n".join(
    f"On the {plan} plan in the {region} region, {fault} is escalated after {hours} hours."
    for hours, (plan, region, fault) in enumerate(product(_PLANS, _REGIONS, _FAULTS), 1)
)

_PAGES = {
    "backup": "Restore a backup under Sites, then History.",
    "domain": "Add a domain under Sites, then Names.",
    "invoice": "Download an invoice under Account, then Billing.",
}


def search(query: str) -> str:
    for topic, answer in _PAGES.items():
        if topic in query.lower():
            notes = (
                f"The {plan} plan keeps each {topic} in the {region} region for {days} days."
                for days, (plan, region) in enumerate(product(_PLANS, _REGIONS), 7)
            )
            return "\n".join([answer, *notes])
    return "The manual has nothing on that."
