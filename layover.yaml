# yaml-language-server: $schema=layover.schema.json
type: .event
defaults: {id: .order_id}
types:
  payment: {release: false} # stored and joined into others, never sent by itself
  logistics: {release: false}
  warehouse: {needs: [payment, logistics], timeout: 1h}
