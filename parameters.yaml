# SAM parameters for `make deploy` and `make local`. docs/deploy.md lists them all.
# With none, the stack reads its own inbound queue and writes to its own output queue.
# A queue is given by its name, URL or ARN.

# Sources: [orders, payments.fifo]
# Destinations:
#   default: fulfilment.fifo
#   billing: invoices
# ReadBuckets: [large-orders]
# AlarmEmail: oncall@example.com
