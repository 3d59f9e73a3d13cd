package barbican

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/moorline/moorline/pkg/openstack"
)

// MaxNameLength is how many characters a secret's name may have.
const MaxNameLength = 255

const (
	// pageSize is the most that Barbican sends by default.
	pageSize         = "100"
	opList, opCreate = "secret_list", "secret_create"
)

// Secret is what Barbican says about a secret. It never holds the payload.
type Secret struct {
	ID string
	// Ref is the URL to give Octavia. Its host may depend on the endpoint that was asked, so compare IDs.
	Ref  string
	Name string
}

type secretReply struct {
	Ref  string `json:"secret_ref"`
	Name string `json:"name"`
}

func (r secretReply) secret(op string) (Secret, error) {
	ref, err := ParseRef(r.Ref)
	if err != nil || uuid.Validate(ref.id) != nil {
		return Secret{}, failure(openstack.Unavailable, op, "the reply has no valid secret_ref")
	}
	return Secret{ID: ref.id, Ref: r.Ref, Name: r.Name}, nil
}

func failure(kind openstack.Kind, op, message string) error {
	return &openstack.Error{Kind: kind, Service: openstack.KeyManager, Op: op, Message: message}
}

// Secrets returns all of the project's secrets whose name contains the text, or an error. The oldest
// comes first, but Barbican may know their age only to the second.
func (c *Client) Secrets(ctx context.Context, containing string) ([]Secret, error) {
	listed, err := c.list(ctx, likePattern(containing))
	if err != nil {
		return nil, err
	}
	var secrets []Secret
	for _, reply := range listed {
		if strings.Contains(reply.Name, containing) {
			secret, err := reply.secret(opList)
			if err != nil {
				return nil, err
			}
			secrets = append(secrets, secret)
		}
	}
	return secrets, nil
}

// likePattern returns a pattern for SQL's LIKE that matches at least the names that contain the text. Barbican
// URL-decodes it a second time, which would turn the "%3f" of "%3f2a…%" into "?". So the first character, and
// all that decoding or SQL could change, becomes the wildcard "_".
func likePattern(text string) string {
	pattern := []rune(text)
	for i, r := range pattern {
		if i == 0 || r > '~' || strings.ContainsRune(`%+\`, r) {
			pattern[i] = '_'
		}
	}
	return "%" + string(pattern) + "%"
}

// list reads every page. Barbican pages by offset, so a delete between two pages would hide another secret.
// To notice that, each page starts with the last secret of the one before.
func (c *Client) list(ctx context.Context, pattern string) ([]secretReply, error) {
	var listed []secretReply
	seen, total, overlap := map[string]bool{}, 0, 0
	changed := failure(openstack.Unavailable, opList, "the list changed while it was read")
	for pages := range openstack.MaxListPages {
		page, pageTotal, err := c.page(ctx, pattern, len(listed)-overlap)
		if err != nil {
			return nil, err
		}
		continues := len(page) > overlap && slices.Equal(page[:overlap], listed[len(listed)-overlap:])
		if pages > 0 && (pageTotal != total || !continues) {
			return nil, changed
		}
		for _, reply := range page[overlap:] {
			if seen[reply.Ref] {
				return nil, changed
			}
			listed, seen[reply.Ref] = append(listed, reply), true
		}
		if total = pageTotal; len(listed) == total {
			return listed, nil
		} else if len(listed) > total {
			return nil, changed
		}
		if len(page) > 1 {
			overlap = 1
		}
	}
	return nil, failure(openstack.Unavailable, opList,
		fmt.Sprintf("the list has more than %d pages", openstack.MaxListPages))
}

// page also returns how many secrets all pages hold.
func (c *Client) page(ctx context.Context, pattern string, offset int) ([]secretReply, int, error) {
	var reply struct {
		Secrets []secretReply `json:"secrets"`
		Total   *int          `json:"total"`
	}
	err := c.api.Do(ctx, openstack.Request{
		Service: openstack.KeyManager, Op: opList, Path: "secrets",
		Query: url.Values{
			"name": {pattern}, "sort": {"created:asc,name:asc"}, "limit": {pageSize}, "offset": {strconv.Itoa(offset)},
		},
	}, &reply)
	switch {
	case err != nil:
		return nil, 0, explain(err)
	case reply.Secrets == nil || reply.Total == nil:
		return nil, 0, failure(openstack.Unavailable, opList, `the reply lacks "secrets" or "total"`)
	case *reply.Total > openstack.MaxListItems:
		return nil, 0, failure(openstack.Unavailable, opList,
			fmt.Sprintf("the list has more than %d items", openstack.MaxListItems))
	}
	return reply.Secrets, *reply.Total, nil
}

// CreateSecret stores the payload. If it fails as Unavailable, the secret may exist: list before trying again.
func (c *Client) CreateSecret(ctx context.Context, name string, payload []byte) (Secret, error) {
	if length := utf8.RuneCountInString(name); length > MaxNameLength {
		return Secret{}, failure(openstack.Invalid, opCreate,
			fmt.Sprintf("the name has %d characters, and the limit is %d", length, MaxNameLength))
	}
	// The secret gets no expiration, since Octavia cannot change a load balancer whose certificate has vanished.
	body := struct {
		Name        string `json:"name"`
		Type        string `json:"secret_type"`
		Payload     string `json:"payload"`
		ContentType string `json:"payload_content_type"`
		Encoding    string `json:"payload_content_encoding"`
	}{name, "opaque", base64.StdEncoding.EncodeToString(payload), "application/octet-stream", "base64"}
	var reply secretReply
	err := c.api.Do(ctx, openstack.Request{
		Service: openstack.KeyManager, Op: opCreate, Method: http.MethodPost, Path: "secrets", Body: body,
		Confidential: true,
	}, &reply)
	if err != nil {
		return Secret{}, explain(err)
	}
	reply.Name = name
	return reply.secret(opCreate)
}

// DeleteSecret succeeds if the secret is already gone. Barbican does not check whether a listener still uses it.
func (c *Client) DeleteSecret(ctx context.Context, id string) error {
	return explain(openstack.IgnoreNotFound(c.api.Do(ctx, openstack.Request{
		Service: openstack.KeyManager, Op: "secret_delete", Method: http.MethodDelete,
		Path: openstack.Path("secrets", id),
	}, nil)))
}

// Created says when a secret was stored, by Barbican's clock. It fetches no payload.
func (c *Client) Created(ctx context.Context, id string) (time.Time, error) {
	var reply struct {
		Created openstack.Time `json:"created"`
	}
	err := c.api.Do(ctx, openstack.Request{
		Service: openstack.KeyManager, Op: "secret_get", Path: openstack.Path("secrets", id),
	}, &reply)
	return reply.Created.Time, explain(err)
}

// explain adds the remedy to the refusals that have one.
func explain(err error) error {
	refusal, ok := errors.AsType[*openstack.Error](err)
	switch {
	case !ok || refusal.Service != openstack.KeyManager:
		return err
	case refusal.Kind == openstack.Quota:
		return fmt.Errorf("%w; the project's quota of secrets is used up, so delete some or have it raised", err)
	case refusal.Kind == openstack.Forbidden:
		return fmt.Errorf(`%w; the cloud's user may need the role "creator" in the project`, err)
	case refusal.Status == http.StatusRequestEntityTooLarge:
		return fmt.Errorf("%w; ask the cloud's administrator to raise Barbican's max_allowed_secret_in_bytes", err)
	}
	return err
}
