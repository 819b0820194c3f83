"""Sends the help desk some traffic: four tenants, whose customers each ask three questions."""

import uuid

from app import answer

CUSTOMERS = {"acorn": 8, "birch": 4, "cedar": 2, "dogwood": 2}
TOPICS = ("restore a backup", "add a domain", "download an invoice")

for tenant, customers in CUSTOMERS.items():
    for customer in range(customers):
        session_id = uuid.uuid4().hex
        for question in ("Hello.", "Is there an outage?", f"How do I {TOPICS[customer % len(TOPICS)]}?"):
            reply = answer(tenant, session_id, question)
    print(f"{tenant}'s last answer: {reply}")
