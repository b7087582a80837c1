# Ids past 2^53 keep every digit, and a number equals the same digits as text.
types:
  order: {release: false}
  refund: {needs: [{type: order, id: .order_id}]}
