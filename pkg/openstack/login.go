package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	sdk "github.com/gophercloud/gophercloud/v2/openstack"
	tokens2 "github.com/gophercloud/gophercloud/v2/openstack/identity/v2/tokens"
	tokens3 "github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/config"
)

const loginOp = "token_create"

// grant is Keystone's answer to a login, of either version.
type grant struct {
	identity Identity
	catalog  []catalogEntry
	expires  time.Time
	header   http.Header
	// credentialID is set if the login used an application credential.
	credentialID string
}

func (a *account) login(ctx context.Context) (*session, error) {
	started := time.Now()
	provider, granted, err := a.authenticate(ctx)
	observe(loginOp, started, err)
	if err != nil {
		failure := a.loginError(err)
		if failure.Kind == Unauthorized && failure.Status != 0 {
			failure.Message = strings.TrimRight(failure.Message, ".") + ". " + a.loginAdvice()
		}
		return nil, failure
	}
	s, err := a.newSession(ctx, config.Secret(provider.Token()), granted)
	if err != nil {
		return nil, a.loginError(err)
	}
	a.learnCredential(ctx, provider, granted)
	return s, nil
}

func (a *account) authenticate(ctx context.Context) (*gophercloud.ProviderClient, grant, error) {
	provider, err := sdk.NewClient(a.cloud.AuthURL)
	if err != nil {
		return nil, grant{}, err
	}
	provider.HTTPClient = *a.http
	if err := sdk.Authenticate(ctx, provider, authOptions(a.cloud)); err != nil {
		return nil, grant{}, err
	}
	granted, err := readGrant(provider.GetAuthResult())
	if err == nil && granted.identity.ProjectID == "" {
		err = errors.New("the login is not scoped to a project: set [Global] tenant-id or tenant-name")
	}
	return provider, granted, err
}

func (a *account) newSession(ctx context.Context, token config.Secret, granted grant) (*session, error) {
	now := time.Now()
	// The lifetime goes by Keystone's clock, so that ours may be wrong.
	cloudNow, err := http.ParseTime(granted.header.Get("Date"))
	if err != nil {
		cloudNow = now
	}
	lifetime := max(granted.expires.Sub(cloudNow), 2*time.Second)
	catalog := newCatalog(granted.catalog, a.visibility())
	s := &session{
		token: token, identity: granted.identity, regions: catalog.regions(),
		endpoints: map[Service]endpoint{}, versions: map[Service]*discovery{},
		// Nova and Cinder pass our token on during long operations, so it must have time left.
		obtained: now, renewAt: now.Add(lifetime / 2), expires: now.Add(lifetime),
	}
	region := a.cloud.Region
	if previous := a.current.Load(); region == "" && previous != nil && len(s.regions) > 1 {
		// The cloud has gained a region since we started. Our resources are in the first.
		region = previous.identity.Region
		klog.FromContext(ctx).Info(
			"Warning: the cloud now has several regions. Set [Global] region before the next restart",
			"inUse", region, "regions", s.regions)
	}
	if region == "" && len(s.regions) > 1 {
		return nil, fmt.Errorf("the cloud has several regions: set [Global] region to one of %s",
			strings.Join(s.regions, ", "))
	}
	s.identity.Region = region
	if region == "" && len(s.regions) == 1 {
		s.identity.Region = s.regions[0]
	}
	for _, service := range services() {
		if found, ok := catalog.find(service, region, s.identity.ProjectID); ok {
			s.endpoints[service], s.versions[service] = found, &discovery{lock: newSemaphore()}
		}
	}
	return s, nil
}

// loginError never has the kind NotFound: Keystone answers 404 for a deleted application
// credential, and callers would take that for the resource that they asked about.
func (a *account) loginError(cause error) *Error {
	failure := &Error{Kind: Unauthorized, Service: keystone, Op: loginOp, Message: cause.Error()}
	var refusal gophercloud.ErrUnexpectedResponseCode
	var network *url.Error
	switch {
	case errors.As(cause, &refusal):
		failure = replyError(keystone, loginOp, refusal.Actual, refusal.ResponseHeader, refusal.Body)
		if failure.Kind != Unavailable && failure.Kind != Throttled {
			failure.Kind = Unauthorized
		}
	case errors.As(cause, &network):
		failure = networkError(keystone, loginOp, network)
	}
	failure.tidy(a.cloud.Password, a.cloud.TrusteePassword, a.cloud.ApplicationCredentialSecret, a.cloud.Token)
	return failure
}

func authOptions(cloud config.Cloud) gophercloud.AuthOptions {
	// Keystone v2 reads the tenant fields, and v3 the scope.
	options := gophercloud.AuthOptions{
		TenantID: cloud.ProjectID, TenantName: cloud.ProjectName, Scope: authScope(cloud),
	}
	userID, password := cloud.UserID, cloud.Password
	switch {
	case cloud.TrustID != "" && cmp.Or(cloud.TrusteePassword, password) != "":
		userID, password = cmp.Or(cloud.TrusteeID, userID), cmp.Or(cloud.TrusteePassword, password)
	case cloud.Token != "":
		options.TokenID = string(cloud.Token)
		return options
	}
	options.UserID = userID
	if userID == "" {
		options.Username = cloud.Username
		options.DomainID, options.DomainName = domain(cloud.UserDomainID, cloud.UserDomainName, cloud)
	}
	options.Password = string(password)
	if password == "" {
		options.ApplicationCredentialID = cloud.ApplicationCredentialID
		options.ApplicationCredentialName = cloud.ApplicationCredentialName
		options.ApplicationCredentialSecret = string(cloud.ApplicationCredentialSecret)
	}
	return options
}

func authScope(cloud config.Cloud) *gophercloud.AuthScope {
	scope := &gophercloud.AuthScope{}
	switch {
	case cloud.TrustID != "":
		scope.TrustID = cloud.TrustID
	case cloud.ProjectID != "":
		scope.ProjectID = cloud.ProjectID
	case cloud.ProjectName != "":
		scope.ProjectName = cloud.ProjectName
		scope.DomainID, scope.DomainName = domain(cloud.ProjectDomainID, cloud.ProjectDomainName, cloud)
	}
	return scope
}

// domain picks the one ID or name that Keystone takes: the specific before the general.
func domain(id, name string, cloud config.Cloud) (domainID, domainName string) {
	if id == "" && name == "" {
		id, name = cloud.DomainID, cloud.DomainName
	}
	if id != "" {
		return id, ""
	}
	return "", name
}

func readGrant(result gophercloud.AuthResult) (grant, error) {
	switch result := result.(type) {
	case tokens3.CreateResult:
		return readGrantV3(result.Result)
	case tokens3.GetResult:
		return readGrantV3(result.Result)
	case tokens2.CreateResult:
		return readGrantV2(result)
	default:
		return grant{}, fmt.Errorf("unexpected login result %T", result)
	}
}

func readGrantV3(result gophercloud.Result) (grant, error) {
	var token struct {
		ExpiresAt  Time `json:"expires_at"`
		Credential struct {
			ID string `json:"id"`
		} `json:"application_credential"`
		Project tokens3.Project        `json:"project"`
		User    tokens3.User           `json:"user"`
		Catalog []tokens3.CatalogEntry `json:"catalog"`
	}
	if err := result.ExtractIntoStructPtr(&token, "token"); err != nil {
		return grant{}, err
	}
	granted := grant{
		identity: Identity{ProjectID: token.Project.ID, ProjectName: token.Project.Name, UserID: token.User.ID},
		expires:  token.ExpiresAt.Time, header: result.Header, credentialID: token.Credential.ID,
	}
	for i, service := range token.Catalog {
		for _, e := range service.Endpoints {
			granted.catalog = append(granted.catalog,
				catalogEntry{i, service.Type, e.Interface, cmp.Or(e.Region, e.RegionID), e.RegionID, e.URL})
		}
	}
	return granted, nil
}

func readGrantV2(result tokens2.CreateResult) (grant, error) {
	// gophercloud's own type accepts only one form of time.
	var access struct {
		Token struct {
			ExpiresAt Time `json:"expires"`
			Tenant    struct{ ID, Name string }
		}
	}
	if err := result.ExtractIntoStructPtr(&access, "access"); err != nil {
		return grant{}, err
	}
	token := access.Token
	catalog, err := result.ExtractServiceCatalog()
	if err != nil {
		return grant{}, err
	}
	granted := grant{
		identity: Identity{ProjectID: token.Tenant.ID, ProjectName: token.Tenant.Name},
		expires:  token.ExpiresAt.Time, header: result.Header,
	}
	for i, service := range catalog.Entries {
		for _, e := range service.Endpoints {
			granted.catalog = append(granted.catalog,
				catalogEntry{i, service.Type, "public", e.Region, e.Region, e.PublicURL},
				catalogEntry{i, service.Type, "internal", e.Region, e.Region, e.InternalURL},
				catalogEntry{i, service.Type, "admin", e.Region, e.Region, e.AdminURL})
		}
	}
	return granted, nil
}
