version: "2"

run:
  allow-serial-runners: true

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/moorline/moorline]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errorlint, funlen, lll, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
    rules:
      # controller-gen reads a marker from one line.
      - {linters: [lll], source: '^\s*// \+kubebuilder:'}
  settings:
    funlen:
      lines: 80
      statements: -1
    lll:
      line-length: 120
      tab-width: 4
    usestdlibvars:
      http-method: false
      http-status-code: false
    depguard:
      rules:
        product-stands-alone:
          files: ["**/cmd/**", "**/pkg/**", "!$test", "!**/tests/**"]
          deny:
            - {pkg: github.com/moorline/moorline/tests, desc: product code never imports tests}
        one-way-to-the-cloud:
          files: ["$all", "!**/pkg/openstack/**", "!**/pkg/config/**"]
          deny:
            - {pkg: github.com/gophercloud, desc: go through pkg/openstack}
        ccm:
          files: ["**/pkg/ccm/**"]
          deny:
            - {pkg: github.com/moorline/moorline/pkg/csi, desc: the two programs share only what lies below them}
            - {pkg: github.com/moorline/moorline/pkg/cli, desc: imports run downwards}
        csi:
          files: ["**/pkg/csi/**"]
          deny:
            - {pkg: github.com/moorline/moorline/pkg/ccm, desc: the two programs share only what lies below them}
            - {pkg: github.com/moorline/moorline/pkg/cli, desc: imports run downwards}
        lower-layers:
          files: ["**/pkg/**", "!**/pkg/ccm/**", "!**/pkg/csi/**", "!**/pkg/cli/**"]
          deny:
            - {pkg: github.com/moorline/moorline/pkg/ccm, desc: imports run downwards}
            - {pkg: github.com/moorline/moorline/pkg/csi, desc: imports run downwards}
            - {pkg: github.com/moorline/moorline/pkg/cli, desc: imports run downwards}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
