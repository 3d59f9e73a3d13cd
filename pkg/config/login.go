package config

import "strings"

// checkLogin finds what Keystone would refuse with no more than "unauthorized".
func (g *global) checkLogin(r sectionReport) {
	if g.AuthURL == "" && !r.failed("auth-url") {
		r.fail("auth-url", "is missing; give Keystone's URL, or set use-clouds=true to read it from clouds.yaml")
	}
	hasCredential := g.ApplicationCredentialID != "" || g.ApplicationCredentialName != "" ||
		g.ApplicationCredentialSecret != ""
	g.warnUnusedLogin(hasCredential, r)
	switch {
	case g.TrustID != "":
		if g.TrusteePassword == "" && g.Password == "" && g.Token == "" {
			r.fail("trustee-password", "is missing; a trust needs the trustee's password")
		}
		if g.TrusteeID == "" && g.Token == "" {
			g.checkUser(r)
		}
	case g.Token != "":
		g.checkScope(r)
	case g.Password != "" || g.passwordFile != "":
		g.checkUser(r)
		g.checkScope(r)
	case hasCredential || g.credentialSecretFile != "":
		g.checkApplicationCredential(r)
	default:
		r.fail("password", "no credentials are given; set application-credential-id and "+
			"application-credential-secret, or username and password")
	}
}

// warnUnusedLogin says which way to log in is used when several are given.
func (g *global) warnUnusedLogin(hasCredential bool, r sectionReport) {
	const message = "is used, and the %s is not; keep one of them"
	switch {
	case g.TrustID != "":
		if hasCredential {
			r.warn("trust-id", message, "application credential")
		}
	case g.Token != "" && g.Password != "":
		r.warn("token", message, "password")
	case g.Token != "" && hasCredential:
		r.warn("token", message, "application credential")
	case g.Password != "" && hasCredential:
		r.warn("password", message, "application credential")
	}
}

func (g *global) checkApplicationCredential(r sectionReport) {
	if g.ApplicationCredentialSecret == "" && g.credentialSecretFile == "" {
		r.fail("application-credential-secret", "is missing")
	}
	switch {
	case g.ApplicationCredentialID != "":
	case g.ApplicationCredentialName != "":
		g.checkUser(r)
	default:
		r.fail("application-credential-id", "is missing; give it, or application-credential-name and the user")
	}
}

func (g *global) checkUser(r sectionReport) {
	switch {
	case g.UserID != "":
	case g.Username == "":
		r.fail("username", "is missing; give it or user-id")
	case g.UserDomainID == "" && g.UserDomainName == "" && g.lacksDomain():
		r.fail("user-domain-name", "is missing; a username needs its domain, often Default")
	}
}

// checkScope lets a login with no project through, since a user may have a default one.
func (g *global) checkScope(r sectionReport) {
	if g.ProjectID == "" && g.ProjectName != "" && g.ProjectDomainID == "" && g.ProjectDomainName == "" &&
		g.lacksDomain() {
		r.fail("tenant-domain-name", "is missing; a project name needs its domain, often Default")
	}
}

// lacksDomain is false for Keystone v2, which has no domains.
func (g *global) lacksDomain() bool {
	return g.DomainID == "" && g.DomainName == "" && !strings.Contains(g.AuthURL, "v2.0")
}
