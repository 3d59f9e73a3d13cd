package openstack

import (
	"context"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	sdk "github.com/gophercloud/gophercloud/v2/openstack"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/config"
)

const expiryOp = "application_credential_get"

// expiryTimeout bounds the delay that asking for a credential's expiry adds to a login.
const expiryTimeout = 5 * time.Second

// credential is an application credential. Keystone never changes one, so it is read once.
type credential struct {
	id string
	// expires is zero if the credential does not expire.
	expires time.Time
}

// CredentialExpiry returns when the application credential in use expires, or zero if it never does.
// It is not known before a login, for another kind of login, or if Keystone would not say.
func (c *Client) CredentialExpiry() (expires time.Time, known bool) {
	if credential := c.account.Load().credential.Load(); credential != nil {
		return credential.expires, true
	}
	return time.Time{}, false
}

// learnCredential reads the credential that a login used. The login is good without it, so a
// failure is only logged, and the next login tries again.
func (a *account) learnCredential(ctx context.Context, provider *gophercloud.ProviderClient, granted grant) {
	if granted.credentialID == "" {
		return
	}
	if a.credential.Load() == nil {
		expires, err := readExpiry(ctx, provider, granted)
		if err != nil {
			failure := a.loginError(err)
			failure.Op = expiryOp
			failure.tidy(config.Secret(provider.Token()))
			klog.FromContext(ctx).Info("Cannot read when the application credential expires", "err", failure)
			return
		}
		a.credential.Store(&credential{granted.credentialID, expires})
	}
	a.exportExpiry()
}

func readExpiry(ctx context.Context, provider *gophercloud.ProviderClient, granted grant) (_ time.Time, err error) {
	started := time.Now()
	defer func() { observe(expiryOp, started, err) }()
	ctx, cancel := context.WithTimeout(ctx, expiryTimeout)
	defer cancel()
	identity, err := sdk.NewIdentityV3(provider, gophercloud.EndpointOpts{})
	if err != nil {
		return time.Time{}, err
	}
	var reply struct {
		Credential struct {
			ExpiresAt Time `json:"expires_at"`
		} `json:"application_credential"`
	}
	path := Path("users", granted.identity.UserID, "application_credentials", granted.credentialID)
	_, err = identity.Get(ctx, identity.ServiceURL(path), &reply, nil) //nolint:bodyclose // Get closes it.
	return reply.Credential.ExpiresAt.Time, err
}

func (a *account) exportExpiry() {
	if c := a.credential.Load(); c != nil && !c.expires.IsZero() {
		credentialExpiry.WithLabelValues(c.id).Set(float64(c.expires.Unix()))
	}
}

// replaceWith ends the use of an account in favour of another, which may have the same credential.
func (a *account) replaceWith(other *account) {
	a.closeConnections()
	if c := a.credential.Load(); c != nil {
		credentialExpiry.DeleteLabelValues(c.id)
	}
	other.exportExpiry()
}

// loginAdvice adds what Keystone's refusal leaves out: it words every cause alike.
func (a *account) loginAdvice() string {
	options := authOptions(a.cloud)
	switch c := a.credential.Load(); {
	case c != nil && !c.expires.IsZero() && !time.Now().Before(c.expires):
		return "The application credential expired at " + c.expires.UTC().Format(time.RFC3339) + ". Replace it."
	case options.TokenID != "":
		return "Check [Global] token, which may have expired."
	case a.cloud.TrustID != "":
		return "Check [Global] trust-id, and the trustee's ID and password."
	case options.Password != "":
		return "Check the user, password, project and domains in [Global], and that the user has a role in the project."
	}
	return "Check the application credential in [Global], and that it has not expired or been deleted."
}
