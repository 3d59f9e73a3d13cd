package cloudproxy

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
)

var (
	originPattern = regexp.MustCompile(`https?://[^/"?\s]+`)
	// Only links are rewritten. A URL in any other field, such as a Barbican reference, is data.
	linkKeyPattern = regexp.MustCompile(`"(href|url|next|previous|first)":\s*"$`)
	versionPattern = regexp.MustCompile(`/v\d[\d.]*(/.*)?$`)
)

// linkKeyRoom is how far before a URL its key can start.
const linkKeyRoom = 16

// register notes where a service lives and returns the origin that stands for it.
func (p *Proxy) register(service string, endpoint *url.URL) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	origin := &url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host}
	p.services[origin.String()+strings.TrimSuffix(versionPattern.ReplaceAllString(endpoint.Path, ""), "/")] = service
	return p.front(origin).URL
}

// serviceAt returns the service with the longest root that address lies under. The caller holds the lock.
func (p *Proxy) serviceAt(address string) string {
	var best string
	for root := range p.services {
		if strings.HasPrefix(address+"/", root+"/") && len(root) > len(best) {
			best = root
		}
	}
	return p.services[best]
}

func (p *Proxy) registerCatalog(login []byte) error {
	var reply struct {
		Token struct {
			Catalog []struct {
				Type      string
				Endpoints []struct{ URL string }
			}
		}
	}
	if err := json.Unmarshal(login, &reply); err != nil {
		return err
	}
	for _, service := range reply.Token.Catalog {
		for _, endpoint := range service.Endpoints {
			address, err := url.Parse(endpoint.URL)
			if err != nil {
				return err
			}
			p.register(service.Type, address)
		}
	}
	return nil
}

// rewrite points the links of a reply at the proxy and returns its new body.
func (p *Proxy) rewrite(request Request, reply *http.Response) ([]byte, error) {
	body, err := io.ReadAll(reply.Body)
	if err := errors.Join(err, reply.Body.Close()); err != nil {
		return nil, err
	}
	if request.IsLogin() && reply.StatusCode == http.StatusCreated {
		if err := p.registerCatalog(body); err != nil {
			return nil, err
		}
	}
	if location := reply.Header.Get("Location"); location != "" {
		reply.Header.Set("Location", originPattern.ReplaceAllStringFunc(location, p.frontURL))
	}

	var rewritten []byte
	copied := 0
	for _, at := range originPattern.FindAllIndex(body, -1) {
		if linkKeyPattern.Match(body[max(0, at[0]-linkKeyRoom):at[0]]) {
			rewritten = append(append(rewritten, body[copied:at[0]]...), p.frontURL(string(body[at[0]:at[1]]))...)
			copied = at[1]
		}
	}
	rewritten = append(rewritten, body[copied:]...)
	reply.Body = io.NopCloser(bytes.NewReader(rewritten))
	if copied > 0 {
		reply.Header.Set("Content-Length", strconv.Itoa(len(rewritten)))
	}
	return rewritten, nil
}

// frontURL returns the origin that stands for one of the cloud's, and any other as it is.
func (p *Proxy) frontURL(origin string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if front, known := p.fronts[origin]; known {
		return front.URL
	}
	return origin
}

// createdID reads the ID out of {"thing": {"id": ...}}, or out of Barbican's {"secret_ref": URL}.
func createdID(body []byte) string {
	var secret struct {
		Ref string `json:"secret_ref"`
	}
	if json.Unmarshal(body, &secret) == nil && secret.Ref != "" {
		return path.Base(secret.Ref)
	}
	var wrapped map[string]struct{ ID string }
	if json.Unmarshal(body, &wrapped) != nil {
		return ""
	}
	for _, resource := range wrapped {
		return resource.ID
	}
	return ""
}
