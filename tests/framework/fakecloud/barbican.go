package fakecloud

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"software.sslmate.com/src/go-pkcs12"
)

// Certificate is a Barbican container or secret.
type Certificate struct {
	ID, Name string
	// Kind is "containers" or "secrets".
	Kind string
	// Payload is what a client stored in a secret, decoded. Those that a test adds have none.
	Payload []byte
	Created time.Time
}

// Secrets limits Barbican's secrets and containers together.
const Secrets Quota = "secrets"

const maxPayloadBytes = 20000

// AddCertificateContainer stores a container and returns its reference.
func (c *Cloud) AddCertificateContainer(name string) string {
	return c.addCertificate("containers", name)
}

// AddCertificateSecret stores a PKCS #12 secret and returns its reference.
func (c *Cloud) AddCertificateSecret(name string) string { return c.addCertificate("secrets", name) }

func (c *Cloud) addCertificate(kind, name string) string {
	defer c.lock()()
	id := c.newID()
	cert := &Certificate{ID: id, Name: name, Kind: kind, Created: c.now}
	return c.state.Certificates.add(c.now, id, ProjectID, cert).ref(c.url)
}

func (cert *Certificate) ref(origin string) string {
	return fmt.Sprintf("%s/%s/v1/%s/%s", origin, KeyManager, cert.Kind, cert.ID)
}

func (cert *Certificate) refKey() string { return strings.TrimSuffix(cert.Kind, "s") + "_ref" }

func (cert *Certificate) view(origin string) object {
	return object{
		"name": Nullable(cert.Name), "status": statusActive, cert.refKey(): cert.ref(origin),
		"created": cert.Created.UTC().Format("2006-01-02T15:04:05"),
	}
}

func barbicanRoutes() []route {
	routes := []route{on("GET secrets", http.StatusOK, (*call).listSecrets)}
	for kind, singular := range map[string]string{"containers": "Secrets container", "secrets": "Secret"} {
		find := func(r *call) (any, error) {
			cert := r.state.Certificates.visible(r.who, r.args[0])
			if cert == nil || cert.Kind != kind {
				return nil, notFound("%s not found.", singular)
			}
			if r.Method == http.MethodDelete {
				r.state.Certificates.remove(r.now, cert.ID)
				return nil, nil
			}
			return cert.view(r.origin), nil
		}
		create := func(r *call) (any, error) { return r.createCertificate(kind) }
		routes = append(routes, on("POST "+kind, http.StatusCreated, create),
			on("GET "+kind+"/*", http.StatusOK, find), on("DELETE "+kind+"/*", http.StatusNoContent, find))
	}
	return routes
}

func (r *call) createCertificate(kind string) (any, error) {
	var body struct {
		Name, Payload string
		ContentType   string `json:"payload_content_type"`
		Encoding      string `json:"payload_content_encoding"`
	}
	err := json.Unmarshal([]byte(r.Body), &body)
	payload := []byte(body.Payload)
	if err == nil && body.Encoding == "base64" {
		payload, err = base64.StdEncoding.DecodeString(body.Payload)
	}
	switch {
	case len(body.Payload) > maxPayloadBytes:
		return nil, fail(http.StatusRequestEntityTooLarge, "Provided information too large to process")
	case err != nil || len([]rune(body.Name)) > 255 || (body.Payload == "") != (body.ContentType == "") ||
		(body.ContentType == "application/octet-stream") != (body.Encoding == "base64"):
		return nil, invalid("Provided object does not match schema 'Secret'")
	case r.options.exceeds(Secrets, r.state.Certificates.oneMore(r.who.projectID)):
		return nil, fail(http.StatusForbidden, "Quota reached for project %s. Only %d %s are allowed.",
			r.who.projectID, r.options.limit(Secrets), kind)
	}
	cert := &Certificate{
		ID: r.newID(), Name: strings.TrimSpace(body.Name), Kind: kind, Payload: payload, Created: r.now,
	}
	r.state.Certificates.add(r.now, cert.ID, r.who.projectID, cert)
	return object{cert.refKey(): cert.ref(r.origin)}, nil
}

// listSecrets pages by offset, and always sorts by age.
func (r *call) listSecrets() (any, error) {
	name := likeFilter(cmp.Or(r.Query.Get("name"), "%"))
	secrets := []object{}
	for _, row := range r.state.Certificates.rows {
		if row.value.Kind == "secrets" && (listing[Certificate]{}).shows(r, row) &&
			(r.options.IgnoreFilters || name.MatchString(row.value.Name)) {
			secrets = append(secrets, row.value.view(r.origin))
		}
	}
	offset, _ := strconv.Atoi(r.Query.Get("offset"))
	limit, _ := strconv.Atoi(r.Query.Get("limit"))
	limit = min(max(cmp.Or(limit, 10), 1), cmp.Or(r.options.PageSize, 100))
	offset = min(max(offset, 0), len(secrets))
	page := object{"secrets": secrets[offset:min(offset+limit, len(secrets))], "total": len(secrets)}
	if offset+limit < len(secrets) {
		// As in Barbican, the link drops the filter.
		page["next"] = fmt.Sprintf("%s/%s/v1/secrets?limit=%d&offset=%d", r.origin, KeyManager, limit, offset+limit)
	}
	return page, nil
}

var urlEscape = regexp.MustCompile(`%[[:xdigit:]]{2}`)

// likeFilter reads a pattern as Barbican does: it URL-decodes it once more, and gives it to SQL's LIKE.
func likeFilter(pattern string) *regexp.Regexp {
	pattern = urlEscape.ReplaceAllStringFunc(strings.ReplaceAll(pattern, "+", " "), func(escape string) string {
		return string(rune(must(strconv.ParseUint(escape[1:], 16, 8))))
	})
	wildcards := strings.NewReplacer("%", ".*", "_", ".")
	return regexp.MustCompile("(?is)^" + wildcards.Replace(regexp.QuoteMeta(pattern)) + "$")
}

// checkCertificates loads a listener's certificates, as Octavia's API does.
func (r *call) checkCertificates(listener *Listener) error {
	refs := without(append([]string{string(listener.DefaultTLSRef)}, listener.SNIRefs...), "")
	if terminates := listener.Protocol == protocolTerminated; !terminates && len(refs) > 0 {
		return errValidation("Certificate container references are not allowed on %s protocol listeners.",
			listener.Protocol)
	} else if terminates && len(refs) == 0 {
		return errValidation("An SNI or default certificate container reference must be provided for " +
			"TERMINATED_HTTPS protocol listeners.")
	}
	for _, ref := range refs {
		cert := r.state.Certificates.visible(r.who, path.Base(ref))
		if cert == nil || r.options.Octavia.UnreadableCertificates {
			return invalid("Could not retrieve certificate: ['%s']", ref)
		}
		if len(cert.Payload) == 0 {
			continue
		}
		_, leaf, _, err := pkcs12.DecodeChain(cert.Payload, "")
		if err != nil {
			return invalid("The PKCS12 bundle is unreadable. Please check the PKCS12 bundle validity.")
		}
		// Zed needs a common name. Later releases also take a DNS name.
		if leaf.Subject.CommonName == "" && (!r.since(27) || len(leaf.DNSNames) == 0) {
			return invalid("Could not retrieve certificate: %s", ref)
		}
	}
	return nil
}
