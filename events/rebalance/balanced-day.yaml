# A day of uneven but balanced traffic, in which little should move.
duration: 86400
daily_swing: 0.6
minute_noise: 0.25
queues:
  - {count: 28, rate: 100, arrivals: 50}
