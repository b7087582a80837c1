# A small backlog, each message of which takes 100 times the usual work.
queues:
  - {count: 1, rate: 100, arrivals: 20, backlog: 1000, cost: 100}
  - {count: 27, rate: 100, arrivals: 20}
