// Package providerid reads and writes a Node's spec.providerID.
package providerid

import (
	"errors"
	"fmt"
	"strings"
)

const scheme = "openstack://"

// ErrOtherProvider means that the ID is well formed but belongs to another kind of cloud.
var ErrOtherProvider = errors.New("not an OpenStack provider ID")

// ID names a server. Region is empty in the form that has none.
type ID struct {
	Region string
	Server string
}

// String returns openstack:///<server> or openstack://<region>/<server>.
func (id ID) String() string {
	return scheme + id.Region + "/" + id.Server
}

// Parse accepts what String writes, with or without the scheme.
func Parse(text string) (ID, error) {
	rest := strings.TrimPrefix(text, scheme)
	if rest == text && strings.Contains(text, "://") {
		return ID{}, fmt.Errorf("%q is %w", text, ErrOtherProvider)
	}
	region, server, _ := strings.Cut(rest, "/")
	// A server ID goes into a URL, where "detail" or ".." would name something else and its
	// answer could be mistaken for the server's.
	if server == "" || strings.EqualFold(server, "detail") || strings.ContainsFunc(server, notInServerID) {
		return ID{}, fmt.Errorf("provider ID %q is neither %s/<server ID> nor %s<region>/<server ID>",
			text, scheme, scheme)
	}
	return ID{Region: region, Server: strings.ToLower(server)}, nil
}

func notInServerID(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-'
}
