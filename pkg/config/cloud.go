package config

// Cloud says how to reach and log in to one OpenStack cloud: a [Global] section with
// clouds.yaml merged in and the files it names already read. It is comparable, so a reload
// can tell whether anything changed.
type Cloud struct {
	AuthURL string

	UserID         string
	Username       string
	Password       Secret
	UserDomainID   string
	UserDomainName string

	ProjectID         string
	ProjectName       string
	ProjectDomainID   string
	ProjectDomainName string

	// DomainID and DomainName stand in for the user's and the project's domain when there
	// is a project or an application credential. Otherwise they are a domain scope.
	DomainID   string
	DomainName string

	ApplicationCredentialID     string
	ApplicationCredentialName   string
	ApplicationCredentialSecret Secret

	TrustID         string
	TrusteeID       string
	TrusteePassword Secret

	Token Secret

	Region string
	// EndpointType is public, internal or admin. Empty means public.
	EndpointType string

	// CACertificates is a PEM bundle that replaces the system roots.
	CACertificates    string
	ClientCertificate string
	ClientKey         Secret
	TLSInsecure       bool

	// RateLimit is in requests per second. Zero for either means the transport's default.
	RateLimit int
	RateBurst int
}

// Secret is text that must not be printed. Convert it to a string to use it.
type Secret string

const redacted = "[redacted]"

// String hides the secret from fmt's %v and %s.
func (Secret) String() string { return redacted }

// GoString hides the secret from fmt's %#v.
func (Secret) GoString() string { return redacted }

// MarshalText hides the secret from JSON and structured logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }
