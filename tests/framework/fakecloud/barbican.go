package fakecloud

import (
	"fmt"
	"net/http"
)

// Certificate is a Barbican container or secret. It holds no key: nothing here speaks TLS.
type Certificate struct {
	ID, Name string
	// Kind is "containers" or "secrets".
	Kind string
}

// AddCertificateContainer stores a container and returns its reference.
func (c *Cloud) AddCertificateContainer(name string) string {
	return c.addCertificate("containers", name)
}

// AddCertificateSecret stores a PKCS #12 secret and returns its reference.
func (c *Cloud) AddCertificateSecret(name string) string { return c.addCertificate("secrets", name) }

func (c *Cloud) addCertificate(kind, name string) string {
	defer c.lock()()
	id := c.newID()
	return c.state.Certificates.add(c.now, id, ProjectID, &Certificate{id, name, kind}).ref(c.url)
}

func (cert *Certificate) ref(origin string) string {
	return fmt.Sprintf("%s/%s/v1/%s/%s", origin, KeyManager, cert.Kind, cert.ID)
}

func barbicanRoutes() []route {
	var routes []route
	for kind, singular := range map[string]string{"containers": "container", "secrets": "secret"} {
		find := func(r *call) (any, error) {
			cert := r.state.Certificates.visible(r.who, r.args[0])
			if cert == nil || cert.Kind != kind {
				return nil, notFound("Not Found. Sorry but your %s is in another castle.", singular)
			}
			if r.Method == http.MethodDelete {
				r.state.Certificates.remove(r.now, cert.ID)
				return nil, nil
			}
			return object{"name": cert.Name, "status": statusActive, singular + "_ref": cert.ref(r.origin)}, nil
		}
		create := func(r *call) (any, error) {
			cert := &Certificate{ID: r.newID(), Kind: kind}
			r.state.Certificates.add(r.now, cert.ID, r.who.projectID, cert)
			return object{singular + "_ref": cert.ref(r.origin)}, nil
		}
		routes = append(routes, on("POST "+kind, http.StatusCreated, create),
			on("GET "+kind+"/*", http.StatusOK, find), on("DELETE "+kind+"/*", http.StatusNoContent, find))
	}
	return routes
}
