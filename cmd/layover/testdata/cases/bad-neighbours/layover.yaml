# Bad messages are dead-lettered one by one and the good ones go on. The second payment for A has
# other content and no key.
type: .event
defaults: {id: .order_id}
types:
  payment: {release: false}
  warehouse: {needs: [payment]}
