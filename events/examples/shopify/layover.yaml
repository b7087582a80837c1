# yaml-language-server: $schema=../../../layover.schema.json
# Shopify webhooks: ids are scoped by shop, the newest order is joined whatever its arrival, and times
# compare as instants.
unwrap: .detail
type: .metadata["X-Shopify-Topic"]
defaults:
  id: ['.metadata["X-Shopify-Shop-Domain"]', .payload.id]
  key: ['.metadata["X-Shopify-Topic"]', '.metadata["X-Shopify-Event-Id"]']
  keep: .payload
types:
  order:
    when: .metadata["X-Shopify-Topic"] | startswith("orders/")
    version: .payload.updated_at | instant
    release: false
  fulfillments/create:
    needs:
      - type: order
        id: ['.metadata["X-Shopify-Shop-Domain"]', .payload.order_id]
