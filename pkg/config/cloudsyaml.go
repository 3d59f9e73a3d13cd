package config

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlField ties a field of clouds.yaml to the [Global] key that it fills.
type yamlField struct {
	name string
	key  string
	// group joins keys that say one thing in different ways. If cloud.conf sets any of them,
	// clouds.yaml sets none: its project ID must not beat the project name in cloud.conf.
	group string
}

// yamlFields is in order of precedence where two fields fill one key.
func yamlFields() []yamlField {
	return []yamlField{
		{"auth.auth_url", "auth-url", "url"},
		{"auth.application_credential_id", "application-credential-id", "credential"},
		{"auth.application_credential_name", "application-credential-name", "credential"},
		{"auth.application_credential_secret", "application-credential-secret", "secret"},
		{"auth.user_id", "user-id", "user"},
		{"auth.username", "username", "user"},
		{"auth.password", "password", "secret"},
		{"auth.token", "token", "secret"},
		{"auth.user_domain_id", "user-domain-id", "user domain"},
		{"auth.user_domain_name", "user-domain-name", "user domain"},
		{"auth.project_id", "tenant-id", "project"},
		{"auth.tenant_id", "tenant-id", "project"},
		{"auth.project_name", "tenant-name", "project"},
		{"auth.tenant_name", "tenant-name", "project"},
		{"auth.project_domain_id", "tenant-domain-id", "project domain"},
		{"auth.project_domain_name", "tenant-domain-name", "project domain"},
		{"auth.domain_id", "domain-id", "domain"},
		{"auth.default_domain", "domain-id", "domain"},
		{"auth.domain_name", "domain-name", "domain"},
		{"auth.trust_id", "trust-id", "trust"},
		{"region_name", "region", "region"},
		{"endpoint_type", "os-endpoint-type", "endpoint"},
		{"interface", "os-endpoint-type", "endpoint"},
		{"cacert", "ca-file", "ca"},
		{"cert", "cert-file", "cert"},
		{"key", "key-file", "key"},
	}
}

// givenGroups says which groups cloud.conf has set.
func (g *global) givenGroups() map[string]bool {
	otherSecret := g.Password != "" || g.Token != "" || g.TrusteePassword != ""
	return map[string]bool{
		"url":            g.AuthURL != "",
		"credential":     g.ApplicationCredentialID != "" || g.ApplicationCredentialName != "" || otherSecret,
		"secret":         g.ApplicationCredentialSecret != "" || otherSecret,
		"user":           g.UserID != "" || g.Username != "",
		"user domain":    g.UserDomainID != "" || g.UserDomainName != "",
		"project":        g.ProjectID != "" || g.ProjectName != "",
		"project domain": g.ProjectDomainID != "" || g.ProjectDomainName != "",
		"domain":         g.DomainID != "" || g.DomainName != "",
		"trust":          g.TrustID != "",
		"region":         g.Region != "",
		"endpoint":       g.EndpointType != "",
		"ca":             g.caFile != "" || g.CACertificates != "",
		"cert":           g.certFile != "",
		"key":            g.keyFile != "",
	}
}

// mergeCloudsYAML fills what cloud.conf left empty, and reports whether clouds.yaml was sound.
func (s Source) mergeCloudsYAML(g *global, r sectionReport) bool {
	entry, ok := s.findEntry(g, r)
	if !ok {
		return false
	}
	before := len(r.report.errors)
	given, settings, filled := g.givenGroups(), g.settings(), map[string]bool{}
	for _, field := range yamlFields() {
		value, present := entry[field.name]
		row, _ := findSetting(settings, field.key)
		switch {
		case !present || filled[field.key]:
		case given[field.group]:
			if field.group == "secret" {
				r.report.warn(value.place(), field.name,
					"is not used, because %s has credentials of its own; keep one set", r.header)
			}
		case setFromYAML(row, field.name, value, r.report):
			filled[field.key], r.places[field.key] = true, value.place()
		}
	}
	g.mergeVerify(entry, r)
	checkUnusedFields(entry, r.report)
	return len(r.report.errors) == before
}

// setFromYAML reports whether the field had a value and that value was taken.
func setFromYAML(row setting, name string, v yamlValue, r *report) bool {
	switch {
	case v.Kind != yaml.ScalarNode, v.Style&yaml.TaggedStyle != 0 && v.ShortTag() != "!!str",
		v.Value == "" && v.Anchor != "":
		r.fail(v.place(), name, "is not plain text; put the value in single quotes")
	case v.isNull() || v.Value == "":
	case row.value.set(v.Value):
		return true
	case row.value.secret:
		r.fail(v.place(), name, "the value is not accepted; write %s", row.value.accepts)
	default:
		r.fail(v.place(), name, "%.80q is not accepted; write %s", v.Value, row.value.accepts)
	}
	return false
}

func (g *global) mergeVerify(entry cloudsEntry, r sectionReport) {
	if _, explicit := r.places["tls-insecure"]; explicit {
		return
	}
	var flag bool
	row := setting{value: boolean(&flag)}
	if v, ok := entry["insecure"]; ok && setFromYAML(row, "insecure", v, r.report) {
		g.TLSInsecure, r.places["tls-insecure"] = flag, v.place()
	}
	if v, ok := entry["verify"]; ok && setFromYAML(row, "verify", v, r.report) {
		g.TLSInsecure, r.places["tls-insecure"] = !flag, v.place()
	}
}

// checkUnusedFields is quiet about the many fields that are meant for other clients.
func checkUnusedFields(entry cloudsEntry, r *report) {
	known := []string{"verify", "insecure", "profile", "auth_type"}
	for _, field := range yamlFields() {
		known = append(known, field.name)
	}
	for _, name := range slices.Sorted(maps.Keys(entry)) {
		at, inner := entry[name].place(), strings.TrimPrefix(name, "auth.")
		switch {
		case slices.Contains(known, name), strings.HasSuffix(name, "_api_version"):
		case slices.Contains(known, "auth."+name):
			r.warn(at, name, "is ignored; indent it under auth")
		case slices.Contains(known, inner):
			r.warn(at, name, "is ignored; it belongs beside auth, not under it")
		case name == "regions":
			if entry.text("region_name") == "" {
				r.warn(at, name, "is ignored; choose one with region_name")
			}
		case strings.HasSuffix(name, "endpoint_override"):
			r.warn(at, name, "is ignored; endpoints come from the catalog")
		case didYouMean(name, known) != "" && !entry[name].isNull():
			r.warn(at, name, "unknown field, ignored%s", didYouMean(name, known))
		}
	}
	method := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(entry.text("auth_type")), "v3"), "v2")
	if !slices.Contains([]string{"", "password", "token", "applicationcredential"}, method) {
		r.warn(entry["auth_type"].place(), "auth_type",
			"%.80q is not supported; use password, token or v3applicationcredential", entry.text("auth_type"))
	}
}
