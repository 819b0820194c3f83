"""What comes into the ledger from logs and traces, and what goes out as spans.

Reading:      sources and aws (text) -> documents (JSON objects)
Importing:    storing (ledger lines), or formats (spans) -> tree (which of them count) -> turns
Reconciling:  Bedrock's invocation logs, joined to the ledger's calls
Exporting:    a stored run as OTLP
"""
