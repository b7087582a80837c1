version: "2"

run:
  build-tags: [emulator]
  allow-parallel-runners: true

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/layover/layover]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - misspell
    - nilnesserr
    - noctx
    - nolintlint
    - sloglint
    - testableexamples
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    depguard:
      rules:
        core:
          files:
            - "**/pkg/join/**"
            - "**/pkg/rules/**"
            - "**/pkg/rebalance/**"
            - "**/pkg/deferral/**"
            - "!**/pkg/rebalance/cloud/**" # these two are the rebalancer's edge
            - "!**/pkg/rebalance/handler/**"
            - "!$test"
          deny:
            - {pkg: github.com/aws, desc: "the core knows only the store, queue and blob interfaces"}
            - {pkg: github.com/layover/layover/pkg/aws, desc: an AWS adapter}
            - {pkg: github.com/layover/layover/pkg/dynamo, desc: an AWS adapter}
            - {pkg: github.com/layover/layover/pkg/intake, desc: it imports AWS}
            - {pkg: github.com/layover/layover/pkg/rebalance/cloud, desc: an AWS adapter}
            - {pkg: github.com/layover/layover/pkg/stack, desc: it imports AWS}
            - {pkg: github.com/layover/layover/pkg/worker, desc: it imports AWS}
        functions: # and the packages that they are made of
          files: ["**/functions/**", "**/pkg/**", "!$test"]
          deny:
            - {pkg: github.com/spf13, desc: CLI libraries stay out of the Lambda binaries}
            - {pkg: github.com/jedib0t/go-pretty, desc: CLI libraries stay out of the Lambda binaries}
            - {pkg: github.com/schollz/progressbar, desc: CLI libraries stay out of the Lambda binaries}
            - {pkg: golang.org/x/term, desc: CLI libraries stay out of the Lambda binaries}
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer)$
          msg: the core takes its clock from the caller
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      checks: [all, -QF*] # QF are an editor's suggestions

  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: ^pkg/(join|rules|rebalance|deferral)/}
      - {linters: [forbidigo], path: ^pkg/rebalance/(cloud|handler)/}
      - {linters: [forbidigo, noctx], path: _test\.go$}
