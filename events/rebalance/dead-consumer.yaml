# The backlog is on a queue that nobody serves.
queues:
  - {count: 1, rate: 0, backlog: 300000}
  - {count: 27, rate: 100, arrivals: 20}
