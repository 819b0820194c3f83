conversations:
- name: ticket-45457
  turns:
  - ask: Where is my order? It should have come on Tuesday.
    expect:
      tools: [get_orders, track_parcel]
  - ask: Thanks, that is all.
- name: ticket-70221
  turns:
  - ask: Where is my order? It should have come on Tuesday.
    expect:
      tools: [get_orders, track_parcel]
  - ask: How do I pair them with my laptop?
    expect:
      tools: [search_help]
- name: ticket-76108
  turns:
  - ask: Why was I charged twice this month?
    expect:
      tools: [get_invoices]
- name: ticket-19189
  turns:
  - ask: Why was I charged twice this month?
    expect:
      tools: [get_invoices]
- name: ticket-90868
  turns:
  - ask: Why was I charged twice this month?
    expect:
      tools: [get_invoices]
- name: ticket-36116
  turns:
  - ask: Where is my order? It should have come on Tuesday.
    expect:
      tools: [get_orders, track_parcel]
  - ask: Thanks, that is all.
- name: ticket-52539
  turns:
  - ask: Why was I charged twice this month?
    expect:
      tools: [get_invoices]
  - ask: Please send me last month's invoice.
    expect:
      tools: [get_invoices]
