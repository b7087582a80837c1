# One of 28 queues is handed 300,000 messages at once.
queues:
  - {count: 1, rate: 100, arrivals: 20, backlog: 300000}
  - {count: 27, rate: 100, arrivals: 20}
