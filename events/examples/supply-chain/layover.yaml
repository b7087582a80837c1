# yaml-language-server: $schema=../../../layover.schema.json
# The warehouse ships an order once it is paid for and has a carrier. Order C19 is never paid.
type: .event
defaults: {id: .order_id}
types:
  payment: {release: false} # stored and joined into others, never sent by itself
  logistics: {release: false}
  warehouse: {needs: [payment, logistics], timeout: 1h}
