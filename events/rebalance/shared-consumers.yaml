# 28 consumers serve 144 queues in turn.
consumers: 28
queues:
  - {count: 1, rate: 100, arrivals: 3.9, backlog: 300000}
  - {count: 143, rate: 100, arrivals: 3.9}
