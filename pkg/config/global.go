package config

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/setting"
)

// global is a [Global] section as written, before the files that it names are read.
type global struct {
	Cloud

	passwordFile, credentialSecretFile string
	caFile, certFile, keyFile          string

	useClouds             bool
	cloudsFile, cloudName string
}

func (g *global) settings() setting.Table {
	return setting.Table{
		setting.New("auth-url", webURL(&g.AuthURL).OrUnset(), "", "Keystone's URL, with or without `/v3`."),
		setting.New("region", name(&g.Region), "",
			"The region to use, and the Nodes' region label. Required if the cloud has several."),
		setting.New("os-endpoint-type", endpointType(&g.EndpointType), "",
			"Which endpoints of the catalog to use. Empty means public."),
		setting.New("application-credential-id", id(&g.ApplicationCredentialID), "",
			"The application credential to log in with. It decides the project."),
		setting.New("application-credential-name", name(&g.ApplicationCredentialName), "",
			"The credential's name, instead of its ID. Give the user too."),
		setting.New("application-credential-secret", secret(&g.ApplicationCredentialSecret), "",
			"The credential's secret."),
		setting.New("application-credential-secret-file", filePath(&g.credentialSecretFile), "",
			"A file that holds the credential's secret. A final line break is dropped."),
		setting.New("user-id", id(&g.UserID), "", "The user to log in as."),
		setting.New("username", name(&g.Username), "",
			"The user's name, instead of the ID. Give the user's domain too."),
		setting.New("password", secret(&g.Password), "", "The user's password."),
		setting.New("password-file", filePath(&g.passwordFile), "",
			"A file that holds the password. A final line break is dropped."),
		setting.New("user-domain-id", id(&g.UserDomainID), "", "The user's domain."),
		setting.New("user-domain-name", name(&g.UserDomainName), "", "The user's domain, by name."),
		setting.New("tenant-id", id(&g.ProjectID), "", "The project."),
		setting.New("tenant-name", name(&g.ProjectName), "",
			"The project's name, instead of its ID. Give the project's domain too."),
		setting.New("tenant-domain-id", id(&g.ProjectDomainID), "", "The project's domain."),
		setting.New("tenant-domain-name", name(&g.ProjectDomainName), "", "The project's domain, by name."),
		setting.New("domain-id", id(&g.DomainID), "", "The default domain of both user and project."),
		setting.New("domain-name", name(&g.DomainName), "", "That domain, by name."),
		setting.New("trust-id", id(&g.TrustID), "", "A Keystone trust to log in with. It decides the project."),
		setting.New("trustee-id", id(&g.TrusteeID), "", "With a trust, this replaces `user-id`."),
		setting.New("trustee-password", secret(&g.TrusteePassword), "", "With a trust, this replaces `password`."),
		setting.New("token", secret(&g.Token), "", "A token to log in with. Moorline stops working when it expires."),
		setting.New("ca-file", filePath(&g.caFile), "", "CA certificates in PEM format. They replace the system's."),
		setting.New("cafilecontents", text(&g.CACertificates), "",
			"The CA certificates themselves. Used if `ca-file` is empty."),
		setting.New("cert-file", filePath(&g.certFile), "", "A client certificate. Give `key-file` too."),
		setting.New("key-file", filePath(&g.keyFile), "", "The client certificate's private key."),
		setting.New("tls-insecure", setting.Bool(&g.TLSInsecure).OrUnset(), "false",
			"Do not verify the cloud's certificates."),
		setting.New("use-clouds", setting.Bool(&g.useClouds), "false",
			"Read the keys that this section leaves empty from clouds.yaml."),
		setting.New("clouds-file", filePath(&g.cloudsFile), "", "Where clouds.yaml is."),
		setting.New("cloud", name(&g.cloudName), "", "The entry to use in clouds.yaml. It turns `use-clouds` on."),
		setting.New("rate-limit", setting.Int(&g.RateLimit, 0, setting.NoMax), "0",
			"The most requests a second to this cloud. 0 means 50. The rate drops for a service that answers 429."),
		setting.New("rate-burst", setting.Int(&g.RateBurst, 0, setting.NoMax), "0",
			"How many requests may be sent at once, above that rate. 0 means 100."),
	}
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
