# yaml-language-server: $schema=../../../layover.schema.json
# GitHub job events, typed by an SQS attribute. Job 2 was cancelled with no runner; job 3's middle
# event never comes.
type: $attributes["X-GitHub-Event"] + "." + (.action // "")
unmatched: pass
defaults:
  id: .workflow_job.id
  key: $attributes["X-GitHub-Delivery"]
  timeout: 30s
  on_timeout: release
types:
  workflow_job.queued: {}
  workflow_job.in_progress: {needs: [workflow_job.queued]}
  workflow_job.completed:
    needs:
      - workflow_job.queued
      - type: workflow_job.in_progress
        id: .workflow_job | select(.runner_id) | .id
