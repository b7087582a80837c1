# yaml-language-server: $schema=../../../layover.schema.json
# A manifest waits for its files. S3 encodes keys, packs several records in a body and sends a test
# event.
unwrap: if .Records then .Records[] else select(.Event != "s3:TestEvent") end
types:
  file:
    when: .eventSource == "aws:s3"
    id: [.s3.bucket.name, '.s3.object.key | gsub("\\+"; " ") | @urid']
    key: .s3.object.sequencer
    keep: .s3.object | {size}
    release: false
  manifest:
    when: .kind == "manifest"
    id: .run
    timeout: 6h
    needs: [{type: file, id: [.bucket, '.files[]']}]
