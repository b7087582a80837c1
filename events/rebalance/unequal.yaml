# The backlog is on one of the slowest of four kinds of consumer.
queues:
  - {count: 1, rate: 25, arrivals: 5, backlog: 300000}
  - {count: 6, rate: 25, arrivals: 5}
  - {count: 7, rate: 50, arrivals: 10}
  - {count: 7, rate: 100, arrivals: 20}
  - {count: 7, rate: 200, arrivals: 40}
