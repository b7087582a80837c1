# One order id runs through payment, logistics and warehouse. Order C is never paid; A's warehouse
# message comes twice.
type: .event
defaults: {id: .order_id}
types:
  payment: {release: false}
  logistics: {release: false}
  warehouse: {needs: [payment, logistics], timeout: 1h}
