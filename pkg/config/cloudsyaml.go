package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/setting"
)

// topic is one thing that several fields can say. The first file that speaks of a topic decides it,
// so a project ID in clouds.yaml cannot beat a project name in cloud.conf.
type topic int

const (
	authURLTopic topic = iota
	credentialTopic
	credentialSecretTopic
	userTopic
	passwordTopic
	tokenTopic
	userDomainTopic
	projectTopic
	projectDomainTopic
	domainTopic
	trustTopic
	regionTopic
	endpointTopic
	caTopic
	certTopic
	keyTopic
)

// yamlField ties fields of clouds.yaml to the [Global] key that they fill.
type yamlField struct {
	key   string
	topic topic
	// names are spellings of one field, which must agree.
	names []string
	// fallback is used if none of names is given.
	fallback string
}

func (f yamlField) allNames() []string {
	if f.fallback == "" {
		return f.names
	}
	return append(slices.Clone(f.names), f.fallback)
}

func yamlFields() []yamlField {
	field := func(key string, t topic, names ...string) yamlField {
		return yamlField{key: key, topic: t, names: names}
	}
	return []yamlField{
		field("auth-url", authURLTopic, "auth.auth_url"),
		field("application-credential-id", credentialTopic, "auth.application_credential_id"),
		field("application-credential-name", credentialTopic, "auth.application_credential_name"),
		field("application-credential-secret", credentialSecretTopic, "auth.application_credential_secret"),
		field("user-id", userTopic, "auth.user_id"),
		field("username", userTopic, "auth.username"),
		field("password", passwordTopic, "auth.password"),
		field("token", tokenTopic, "auth.token"),
		field("user-domain-id", userDomainTopic, "auth.user_domain_id"),
		field("user-domain-name", userDomainTopic, "auth.user_domain_name"),
		field("tenant-id", projectTopic, "auth.project_id", "auth.tenant_id"),
		field("tenant-name", projectTopic, "auth.project_name", "auth.tenant_name"),
		field("tenant-domain-id", projectDomainTopic, "auth.project_domain_id"),
		field("tenant-domain-name", projectDomainTopic, "auth.project_domain_name"),
		{"domain-id", domainTopic, []string{"auth.domain_id"}, "auth.default_domain"},
		field("domain-name", domainTopic, "auth.domain_name"),
		field("trust-id", trustTopic, "auth.trust_id"),
		field("region", regionTopic, "region_name"),
		{"os-endpoint-type", endpointTopic, []string{"endpoint_type"}, "interface"},
		field("ca-file", caTopic, "cacert"),
		field("cert-file", certTopic, "cert"),
		field("key-file", keyTopic, "key"),
	}
}

func knownFields() []string {
	known := []string{"verify", "insecure", "profile", "auth_type"}
	for _, field := range yamlFields() {
		known = append(known, field.allNames()...)
	}
	return known
}

// decidedTopics says which topics the files read so far have decided. A password, a token and a trust each
// replace an application credential at login, so a later file may not add one.
func (g *global) decidedTopics() map[topic]bool {
	userSecret := g.Password != "" || g.Token != "" || g.TrusteePassword != ""
	credential := g.ApplicationCredentialID != "" || g.ApplicationCredentialName != ""
	credentialSecret := g.ApplicationCredentialSecret != ""
	project := g.ProjectID != "" || g.ProjectName != ""
	return map[topic]bool{
		authURLTopic:          g.AuthURL != "",
		credentialTopic:       credential || userSecret,
		credentialSecretTopic: credentialSecret || userSecret,
		userTopic:             g.UserID != "" || g.Username != "",
		passwordTopic:         userSecret || credential || credentialSecret,
		tokenTopic:            userSecret || credential || credentialSecret,
		userDomainTopic:       g.UserDomainID != "" || g.UserDomainName != "",
		projectTopic:          project,
		projectDomainTopic:    g.ProjectDomainID != "" || g.ProjectDomainName != "",
		domainTopic:           g.DomainID != "" || g.DomainName != "",
		trustTopic:            g.TrustID != "" || project || credential || credentialSecret,
		regionTopic:           g.Region != "",
		endpointTopic:         g.EndpointType != "",
		caTopic:               g.caFile != "" || g.CACertificates != "",
		certTopic:             g.certFile != "",
		keyTopic:              g.keyFile != "",
	}
}

// mergeCloudsYAML fills what cloud.conf left empty, and reports whether the YAML files were valid.
func (s Source) mergeCloudsYAML(g *global, r sectionReport) bool {
	layers, ok := s.findLayers(g, r)
	if !ok {
		return false
	}
	before := len(r.report.errors)
	all, table := layers.merged(), g.settings()
	warnOverriddenLogin(all, g.decidedTopics(), r)
	for _, entry := range layers {
		decided := g.decidedTopics()
		for _, t := range excludedByAuthType(all) {
			decided[t] = true
		}
		g.mergeVerify(entry, decided[caTopic], r)
		for _, field := range yamlFields() {
			if row, _ := table.Find(field.key); !decided[field.topic] {
				field.fill(row.Value, entry, r)
			}
		}
	}
	checkUnusedFields(all, r.report)
	return len(r.report.errors) == before
}

func (f yamlField) fill(value setting.Value, entry cloudsEntry, r sectionReport) {
	used := ""
	for _, name := range f.allNames() {
		switch {
		case used == "":
			if setFromYAML(value, name, entry[name], r.report) {
				used, r.places[f.key] = name, entry[name].place()
			}
		case name != f.fallback && entry.text(name) != "" && entry.text(name) != entry.text(used):
			r.report.fail(entry[name].place(), name, "differs from %s, which means the same; keep one", used)
		}
	}
}

func warnOverriddenLogin(entry cloudsEntry, decided map[topic]bool, r sectionReport) {
	for _, field := range yamlFields() {
		name := field.names[0]
		login := slices.Contains([]topic{credentialSecretTopic, passwordTopic, tokenTopic, trustTopic}, field.topic)
		if login && decided[field.topic] && entry.text(name) != "" {
			r.report.warn(entry[name].place(), name, "is not used, because %s says how to log in; remove one of them",
				r.header)
		}
	}
}

// authType returns auth_type without its API version.
func (e cloudsEntry) authType() string {
	return strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(e.text("auth_type")), "v3"), "v2")
}

// excludedByAuthType returns the ways to log in that would beat the one that auth_type names.
func excludedByAuthType(entry cloudsEntry) []topic {
	switch method := entry.authType(); {
	case method == "applicationcredential" && entry.text("auth.application_credential_secret") != "":
		return []topic{passwordTopic, tokenTopic, trustTopic}
	case method == "password" && entry.text("auth.password") != "":
		return []topic{tokenTopic}
	}
	return nil
}

// mergeVerify turns verification off only if no earlier file gave tls-insecure or a CA to verify with.
func (g *global) mergeVerify(entry cloudsEntry, hasCA bool, r sectionReport) {
	if r.given("tls-insecure") {
		return
	}
	var verify, insecure bool
	hasVerify := setFromYAML(setting.Bool(&verify), "verify", entry["verify"], r.report)
	hasInsecure := setFromYAML(setting.Bool(&insecure), "insecure", entry["insecure"], r.report)
	name := "insecure"
	switch {
	case hasVerify && hasInsecure && verify == insecure:
		r.report.fail(entry["verify"].place(), "verify", "contradicts insecure; keep one")
		return
	case hasVerify:
		name, insecure = "verify", !verify
	case !hasInsecure:
		return
	}
	if insecure && hasCA {
		r.report.warn(entry[name].place(), name, "is ignored, because a file that overrides this one gives a CA "+
			"bundle; remove it")
		return
	}
	g.TLSInsecure, r.places["tls-insecure"] = insecure, entry[name].place()
}

// checkUnusedFields is quiet about the many fields that are meant for other clients.
func checkUnusedFields(entry cloudsEntry, r *report) {
	known := knownFields()
	for _, name := range slices.Sorted(maps.Keys(entry)) {
		at, inner := entry[name].place(), strings.TrimPrefix(name, "auth.")
		switch {
		case len(r.warnings) > maxProblems:
			return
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
	if !slices.Contains([]string{"", "password", "token", "applicationcredential"}, entry.authType()) {
		r.warn(entry["auth_type"].place(), "auth_type",
			"%s is not supported; use password, token or v3applicationcredential",
			setting.Quote(entry.text("auth_type")))
	}
}
