# A parked parent does not unlock its child, one parent serves many children, and a null reference is
# never a key.
type: .table
types:
  customer: {}
  order:
    needs:
      - {type: customer, id: .customer_id}
      - {type: coupon, id: .coupon_id // empty}
  line:
    needs: [{type: order, id: .order_id}]
