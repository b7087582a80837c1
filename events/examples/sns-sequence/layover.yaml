# yaml-language-server: $schema=../../../layover.schema.json
# CloudEvents are put back in sequence, raw or wrapped by SNS. Order B has a gap. A payload that only
# resembles a wrapper is left alone.
unmatched: pass
types:
  event:
    when: has("sequence")
    id: [$attributes.tenant, .source, .sequence | tonumber]
    needs:
      - type: event
        id: [$attributes.tenant, .source, .sequence | tonumber - 1 | select(. > 0)]
