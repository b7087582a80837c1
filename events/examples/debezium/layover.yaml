# yaml-language-server: $schema=../../../layover.schema.json
# Debezium rows leave as whole transactions. The id's suffix changes within one. Transaction 89 gets
# one of its two rows, twice.
unwrap: .payload // . | select(.status != "BEGIN")
types:
  row:
    when: has("op")
    id: .transaction.id | split(":")[0]
    key: .transaction.total_order
    release: false
  commit:
    when: .status == "END"
    id: .id | split(":")[0]
    needs: [{type: row, count: .event_count}]
