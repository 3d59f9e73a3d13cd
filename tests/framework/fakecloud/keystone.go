package fakecloud

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

// account is a project and its one user, who share a name.
type account struct {
	name, projectID, userID string
	password                string
	admin                   bool
	credentials             []applicationCredential
}

type applicationCredential struct {
	id, name, secret string
	// expires is zero for a credential that lasts.
	expires time.Time
}

func (a applicationCredential) document() object {
	document := object{"id": a.id, "name": a.name, "expires_at": nil}
	if !a.expires.IsZero() {
		document["expires_at"] = a.expires.UTC().Format(microseconds)
	}
	return document
}

func (a *account) sees(project string) bool {
	return project == everyone || project == a.projectID || a.admin
}

type token struct {
	holder       *account
	credentialID string
	expires      time.Time
	// endsWithCredential is set if the credential expires before the token otherwise would.
	endsWithCredential bool
}

// Config logs in to the demo project with its first password.
func (c *Cloud) Config() config.Cloud { return c.configFor(ProjectName) }

func (c *Cloud) configFor(name string) config.Cloud {
	return config.Cloud{
		AuthURL: c.AuthURL(), Username: name, Password: Password, ProjectName: name,
		DomainName: "Default", Region: Region,
	}
}

// CloudConf is a cloud.conf for the demo project, like the lab's. Text may be appended to it.
func (c *Cloud) CloudConf() string {
	return fmt.Sprintf(`[Global]
auth-url=%s
username=%s
password=%s
tenant-name=%[2]s
domain-name=Default
region=%[4]s

[LoadBalancer]
subnet-id=%s
floating-network-id=%s

[Route]
router-id=%s

[Metadata]
search-order=configDrive
`, c.AuthURL(), ProjectName, Password, Region, PrivateSubnetID, PublicNetworkID, RouterID)
}

// AddProject adds an empty project with a user of the same name, and returns its ID and login.
func (c *Cloud) AddProject(name string) (id string, login config.Cloud) {
	login = c.configFor(name)
	defer c.lock()()
	added := &account{name: name, projectID: c.newHexID(), userID: c.newHexID(), password: Password}
	c.accounts = append(c.accounts, added)
	c.addDefaultGroup(c.newID(), added.projectID)
	return added.projectID, login
}

// SetAdmin lets the demo user see, and write to, the resources of every project.
func (c *Cloud) SetAdmin(admin bool) {
	defer c.lock()()
	c.accounts[0].admin = admin
}

// SetPassword changes the demo user's password, which revokes all tokens.
func (c *Cloud) SetPassword(password string) {
	defer c.lock()()
	c.accounts[0].password = password
	clear(c.tokens)
}

// IssuedTokens returns every token ever issued, for a search of the logs.
func (c *Cloud) IssuedTokens() []string {
	defer c.lock()()
	return slices.Clone(c.issued)
}

// RevokeTokens makes every token issued so far answer 401.
func (c *Cloud) RevokeTokens() {
	defer c.lock()()
	clear(c.tokens)
}

// AddApplicationCredential gives the demo user another credential and returns its ID.
func (c *Cloud) AddApplicationCredential(name, secret string) string {
	return c.AddExpiringCredential(name, secret, time.Time{})
}

// AddExpiringCredential is AddApplicationCredential for one that ends at that time.
func (c *Cloud) AddExpiringCredential(name, secret string, expires time.Time) string {
	defer c.lock()()
	return c.addCredential(c.accounts[0], name, secret, expires).id
}

// RemoveApplicationCredential deletes a credential of the demo user, and its tokens.
func (c *Cloud) RemoveApplicationCredential(id string) {
	defer c.lock()()
	c.removeCredential(c.accounts[0], id)
}

func (c *Cloud) addCredential(owner *account, name, secret string, expires time.Time) applicationCredential {
	added := applicationCredential{c.newHexID(), name, cmp.Or(secret, c.newHexID()), expires}
	owner.credentials = append(owner.credentials, added)
	return added
}

func (c *Cloud) removeCredential(owner *account, id string) {
	owner.credentials = slices.DeleteFunc(owner.credentials, func(a applicationCredential) bool { return a.id == id })
	for text, issued := range c.tokens {
		if issued.credentialID == id {
			delete(c.tokens, text)
		}
	}
}

func (c *Cloud) accountOf(projectID string) *account {
	for _, candidate := range c.accounts {
		if candidate.projectID == projectID {
			return candidate
		}
	}
	panic("fakecloud: no project with ID " + projectID)
}

func (c *Cloud) holderOf(text string) *account {
	if issued := c.tokens[text]; issued.expires.After(c.now) {
		return issued.holder
	}
	return nil
}

func keystoneRoutes() []route {
	return []route{
		on("POST auth/tokens", http.StatusCreated, (*call).login),
		on("GET auth/tokens", http.StatusOK, (*call).validateToken),
		on("GET auth/catalog",
			http.StatusOK, func(r *call) (any, error) { return object{"catalog": r.catalog(r.who)}, nil }),
		on("POST users/*/application_credentials", http.StatusCreated, (*call).createCredential),
		on("GET users/*/application_credentials/*", http.StatusOK, (*call).getCredential),
		on("DELETE users/*/application_credentials/*", http.StatusNoContent, func(r *call) (any, error) {
			r.removeCredential(r.who, r.args[1])
			return nil, nil
		}),
	}
}

// named is how a login refers to a user, a project or a domain.
type named struct {
	ID, Name, Password string
	Domain             *named
}

func (n *named) is(id, name string) bool {
	if n.ID != "" {
		return n.ID == id
	}
	return n.Name == name && n.Domain != nil && (n.Domain.ID == "default" || n.Domain.Name == "Default")
}

type loginRequest struct {
	Identity struct {
		Methods    []string
		Password   struct{ User named }
		Token      named
		Credential struct {
			ID, Name, Secret string
			User             named
		} `json:"application_credential"`
	}
	Scope *struct {
		Project, Domain *named
		Trust           *named `json:"OS-TRUST:trust"`
	}
}

func (r *call) login() (any, error) {
	var body struct{ Auth loginRequest }
	if err := json.Unmarshal([]byte(r.Body), &body); err != nil || len(body.Auth.Identity.Methods) == 0 {
		return nil, invalid("Invalid input for field identity")
	}
	issued, scope := r.authenticate(&body.Auth), body.Auth.Scope
	switch {
	case issued.holder == nil, scope != nil && issued.credentialID != "":
		return nil, errUnauthorized()
	case scope == nil:
	case scope.Trust != nil:
		if scope.Trust.ID != TrustID {
			return nil, notFound("Could not find trust: %s.", scope.Trust.ID)
		}
	case scope.Project == nil || !scope.Project.is(issued.holder.projectID, issued.holder.name):
		return nil, errUnauthorized()
	}
	text := "gAAAAA" + r.newHexID()
	r.tokens[text], r.issued = issued, append(r.issued, text)
	r.setHeader("X-Subject-Token", text)
	document := r.tokenDocument(issued)
	document["methods"] = body.Auth.Identity.Methods
	if scope == nil && issued.credentialID == "" {
		delete(document, "project")
		delete(document, "catalog")
	}
	return object{"token": document}, nil
}

// authenticate returns a token with no holder if the proof is wrong.
func (r *call) authenticate(request *loginRequest) token {
	identity := &request.Identity
	issued := token{expires: r.now.Add(cmp.Or(r.options.TokenLifetime, time.Hour))}
	if identity.Methods[0] == "token" && r.holderOf(identity.Token.ID) != nil {
		return r.tokens[identity.Token.ID]
	}
	for _, candidate := range r.accounts {
		if user := identity.Password.User; user.is(candidate.userID, candidate.name) &&
			user.Password == candidate.password {
			issued.holder = candidate
		}
		given := identity.Credential
		for _, known := range candidate.credentials {
			byName := given.Name == known.name && given.User.is(candidate.userID, candidate.name)
			expiring := !known.expires.IsZero()
			if given.ID != known.id && !byName || given.Secret != known.secret ||
				expiring && r.now.After(known.expires) {
				continue
			}
			issued.holder, issued.credentialID = candidate, known.id
			if expiring && known.expires.Before(issued.expires) {
				issued.expires, issued.endsWithCredential = known.expires, true
			}
		}
	}
	return issued
}

func (r *call) validateToken() (any, error) {
	text := r.header.Get("X-Subject-Token")
	if r.holderOf(text) == nil {
		return nil, notFound("Failed to validate token")
	}
	r.setHeader("X-Subject-Token", text)
	return object{"token": r.tokenDocument(r.tokens[text])}, nil
}

func (r *call) tokenDocument(issued token) object {
	who, domain := issued.holder, object{"id": "default", "name": "Default"}
	document := object{
		"issued_at":  r.timestamp(microseconds) + "Z",
		"expires_at": issued.expires.UTC().Format(microseconds) + "Z",
		"user":       object{"id": who.userID, "name": who.name, "domain": domain},
		"project":    object{"id": who.projectID, "name": who.name, "domain": domain},
		"roles":      []object{{"id": "1", "name": "member"}, {"id": "2", "name": "load-balancer_member"}},
		"catalog":    r.catalog(who),
	}
	if issued.credentialID != "" {
		document["application_credential"] = object{"id": issued.credentialID, "restricted": true}
	}
	if issued.endsWithCredential {
		// Keystone copies the credential's time, which has no zone.
		document["expires_at"] = issued.expires.UTC().Format(bareSeconds + ".999999")
	}
	return document
}

func (r *call) catalog(who *account) []object {
	origin := r.url
	if r.server == nil {
		origin = r.origin
	}
	var catalog []object
	for _, entry := range []struct {
		service          Service
		kind, name, path string
	}{
		{Identity, "identity", "keystone", "/v3"},
		{Compute, "compute", "nova", "/v2.1"},
		{Network, "network", "neutron", ""},
		{LoadBalancing, "load-balancer", "octavia", ""},
		{BlockStorage, "volumev3", "cinder", "/v3/" + who.projectID},
		{KeyManager, "key-manager", "barbican", ""},
		{Images, "image", "glance", ""},
	} {
		if slices.Contains(r.options.Without, entry.service) {
			continue
		}
		var endpoints []object
		for _, region := range r.options.OtherRegions {
			endpoints = append(endpoints, object{
				"id": entry.name + "-" + region, "interface": "public", "region": region, "region_id": region,
				"url": fmt.Sprintf("%s/%s/%s%s", origin, region, entry.service, entry.path),
			})
		}
		for _, audience := range []string{"public", "internal"} {
			endpoints = append(endpoints, object{
				"id": entry.name + "-" + audience, "interface": audience, "region": Region, "region_id": Region,
				"url": fmt.Sprintf("%s/%s%s", origin, entry.service, entry.path),
			})
		}
		catalog = append(catalog,
			object{"id": entry.name, "type": entry.kind, "name": entry.name, "endpoints": endpoints})
	}
	return catalog
}

func (r *call) createCredential() (any, error) {
	owner := r.holderOf(r.header.Get("X-Auth-Token"))
	if r.outside {
		owner = r.who
	}
	if owner == nil {
		return nil, errUnauthorized()
	}
	var wanted struct {
		Name      string    `json:"name"`
		Secret    string    `json:"secret"`
		ExpiresAt time.Time `json:"expires_at"`
	}
	if _, err := r.decode("application_credential", &wanted,
		"name secret description unrestricted expires_at roles"); err != nil {
		return nil, err
	}
	added := r.addCredential(owner, wanted.Name, wanted.Secret, wanted.ExpiresAt)
	document := added.document()
	document["secret"] = added.secret
	return object{"application_credential": document}, nil
}

func (r *call) getCredential() (any, error) {
	for _, known := range r.who.credentials {
		if known.id == r.args[1] {
			return object{"application_credential": known.document()}, nil
		}
	}
	return nil, notFound("Could not find Application Credential: %s.", r.args[1])
}
