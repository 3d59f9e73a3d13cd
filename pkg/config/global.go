package config

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"slices"
	"strings"
)

// global is a [Global] section as written, before the files that it names are read.
type global struct {
	Cloud

	passwordFile, credentialSecretFile string
	caFile, certFile, keyFile          string

	useClouds             bool
	cloudsFile, cloudName string
}

func (g *global) settings() []setting {
	return []setting{
		{"auth-url", orEmpty(webURL(&g.AuthURL)), "", "Keystone, with or without `/v3`."},
		{"region", text(&g.Region), "", "Region in the catalog, and the Nodes' region label. " +
			"Empty takes the first endpoint."},
		{"os-endpoint-type", orEmpty(endpointType(&g.EndpointType)), "", "Which of the catalog's endpoints to use. " +
			"Empty means public."},
		{
			"application-credential-id", text(&g.ApplicationCredentialID), "",
			"Application credential. It brings its own project.",
		},
		{
			"application-credential-name", text(&g.ApplicationCredentialName), "",
			"In place of the ID. Needs the user too.",
		},
		{"application-credential-secret", secret(&g.ApplicationCredentialSecret), "", "Its secret."},
		{"application-credential-secret-file", text(&g.credentialSecretFile), "", "A file that holds that secret, " +
			"taken as it is but for a last line break."},
		{"user-id", text(&g.UserID), "", "User."},
		{"username", text(&g.Username), "", "In place of the ID. Needs the user's domain."},
		{"password", secret(&g.Password), "", "The user's password."},
		{"password-file", text(&g.passwordFile), "", "A file that holds the password, " +
			"taken as it is but for a last line break."},
		{"user-domain-id", text(&g.UserDomainID), "", "The user's domain."},
		{"user-domain-name", text(&g.UserDomainName), "", "In place of the ID."},
		{"tenant-id", text(&g.ProjectID), "", "Project."},
		{"tenant-name", text(&g.ProjectName), "", "In place of the ID. Needs the project's domain."},
		{"tenant-domain-id", text(&g.ProjectDomainID), "", "The project's domain."},
		{"tenant-domain-name", text(&g.ProjectDomainName), "", "In place of the ID."},
		{"domain-id", text(&g.DomainID), "", "Domain of both user and project, where they have none. " +
			"With no project, a domain scope."},
		{"domain-name", text(&g.DomainName), "", "In place of the ID."},
		{"trust-id", text(&g.TrustID), "", "Keystone trust. It replaces the project."},
		{"trustee-id", text(&g.TrusteeID), "", "With a trust, replaces `user-id`."},
		{"trustee-password", secret(&g.TrusteePassword), "", "With a trust, replaces `password`."},
		{"token", secret(&g.Token), "", "A token to log in with. It stops working when it expires."},
		{"ca-file", text(&g.caFile), "", "PEM bundle that replaces the system's roots."},
		{"cafilecontents", text(&g.CACertificates), "", "The bundle itself, used if `ca-file` is empty."},
		{"cert-file", text(&g.certFile), "", "Client certificate. Needs `key-file`."},
		{"key-file", text(&g.keyFile), "", "Its private key."},
		{"tls-insecure", orEmpty(boolean(&g.TLSInsecure)), "false", "Do not verify the cloud's certificates."},
		{"use-clouds", boolean(&g.useClouds), "false", "Fill in what this section leaves empty from clouds.yaml."},
		{"clouds-file", text(&g.cloudsFile), "", "Path of clouds.yaml."},
		{"cloud", text(&g.cloudName), "", "Entry in clouds.yaml. Implies `use-clouds`."},
		{"rate-limit", integer(&g.RateLimit, 0, noMaximum), "0", "Requests a second to this cloud. " +
			"0 means the built-in limit."},
		{"rate-burst", integer(&g.RateBurst, 0, noMaximum), "0", "Requests that may go at once above that rate. " +
			"0 means the built-in burst."},
	}
}

func endpointType(field *string) value {
	v := oneOf(field, "public", "internal", "admin")
	set := v.set
	v.set = func(s string) bool { return set(strings.TrimSuffix(strings.ToLower(s), "url")) }
	return v
}

func (s Source) resolveCloud(d *document, name string) Cloud {
	g := d.globals[name]
	if g == nil {
		var present []string
		for _, other := range slices.Sorted(maps.Keys(d.globals)) {
			present = append(present, header(globalSection, other))
		}
		message := "the section is missing; it says how to log in to OpenStack"
		if len(present) > 0 {
			message += " (found " + strings.Join(present, ", ") + ")"
		}
		d.fail(place{file: strings.Join(s.Paths, ", ")}, header(globalSection, name), "%s", message)
		return Cloud{}
	}
	r := d.opened[header(globalSection, name)].sectionReport
	s.readSecretFile(r, "password", g.passwordFile, &g.Password)
	s.readSecretFile(r, "application-credential-secret", g.credentialSecretFile, &g.ApplicationCredentialSecret)
	switch {
	case g.useClouds || g.cloudName != "":
		if !s.mergeCloudsYAML(g, r) {
			return g.Cloud
		}
	case g.cloudsFile != "":
		r.warn("clouds-file", "has no effect: remove it, or set use-clouds=true")
	}
	s.readTLSFiles(g, r)
	g.checkLogin(r)
	return g.Cloud
}

func (s Source) readNamed(r sectionReport, key, path string) (string, bool) {
	content, err := s.read(path)
	if err != nil {
		r.fail(key, "%s: %v", path, err)
	}
	return string(content), err == nil
}

func (s Source) readSecretFile(r sectionReport, key, path string, field *Secret) {
	if path == "" {
		return
	}
	if *field != "" {
		r.fail(key+"-file", "%s is set too; keep one of them", key)
	}
	if content, ok := s.readNamed(r, key+"-file", path); ok {
		if *field = Secret(strings.TrimSuffix(strings.TrimSuffix(content, "\n"), "\r")); *field == "" {
			r.fail(key+"-file", "%s is empty", path)
		}
	}
}

func (s Source) readTLSFiles(g *global, r sectionReport) {
	key, found := "cafilecontents", g.CACertificates != ""
	if g.caFile != "" {
		key = "ca-file"
		g.CACertificates, found = s.readNamed(r, key, g.caFile)
	}
	if found && !x509.NewCertPool().AppendCertsFromPEM([]byte(g.CACertificates)) {
		r.fail(key, "holds no certificate; give PEM text that starts with -----BEGIN CERTIFICATE-----")
	}
	if g.TLSInsecure {
		r.warn("tls-insecure", "the cloud's certificates are not verified; set ca-file instead")
	}
	switch {
	case g.certFile == "" && g.keyFile == "":
	case g.keyFile == "":
		r.warn("cert-file", "has no effect without key-file")
	case g.certFile == "":
		r.warn("key-file", "has no effect without cert-file")
	default:
		certificate, haveCertificate := s.readNamed(r, "cert-file", g.certFile)
		privateKey, haveKey := s.readNamed(r, "key-file", g.keyFile)
		if _, err := tls.X509KeyPair([]byte(certificate), []byte(privateKey)); err != nil &&
			haveCertificate && haveKey {
			r.fail("cert-file", "is not a PEM certificate for the key in key-file: %v", err)
		}
		g.ClientCertificate, g.ClientKey = certificate, Secret(privateKey)
	}
}
